"""Waiting out a server that is away, and saying so."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from latentprep.schema import stopping
from latentprep.schema.errors import PassingFault, SettingsError

T = TypeVar("T")

PATIENCE = "LATENTPREP_S3_PATIENCE"
_USUAL_SECONDS = 150
_QUIET_SECONDS, _SECONDS_BETWEEN_NOTES = 2, 30
_GIVEN_UP_SECONDS = 30

_log = logging.getLogger(__name__)


class Unanswered(Exception):
    """A request that may work if it is sent again. Its text says what came of it, in a few words."""


def usual_patience() -> float:
    given = os.environ.get(PATIENCE) or str(_USUAL_SECONDS)
    if not given.isdecimal():
        raise SettingsError(f"{PATIENCE} must be a whole number of seconds, such as {_USUAL_SECONDS}.")
    return int(given)


class Outages:
    """Sends the requests of all threads to one place, so that they tell of an outage once, and give up together."""

    def __init__(self, place: str, patience: float) -> None:
        self._place, self._patience, self._telling = place, patience, threading.Lock()
        self._answered_at = self._told_at = self._given_up_until = float("-inf")
        self._last_fault, self._is_told = "", False

    def send(self, where: str, request: Callable[[], T]) -> T:
        """Repeats the request for as long as it raises Unanswered, until the patience is spent."""
        began = time.monotonic()
        # The requests that were queued behind one that has given up must not each wait as long again.
        if began < self._given_up_until:
            raise self._failure(where)
        try:
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Unanswered),
                wait=tenacity.wait_random_exponential(multiplier=0.2, max=5),
                stop=lambda _: time.monotonic() - began >= self._patience or self._given_up_until > began,
                before_sleep=lambda state: self._tell(state, began),
                sleep=stopping.pause,
                reraise=True,
            ):
                with attempt:
                    answer = request()
        except Unanswered as fault:
            self._last_fault = str(fault)
            if self._patience and self._answered_at < began:
                self._given_up_until = time.monotonic() + _GIVEN_UP_SECONDS
            raise self._failure(where) from fault
        self._answered_at = time.monotonic()
        if self._is_told and attempt.retry_state.attempt_number > 1:
            self._is_told = False
            _log.warning("%s answers again.", self._place)
        return answer

    def _tell(self, state: tenacity.RetryCallState, began: float) -> None:
        assert state.outcome
        with self._telling:
            now = time.monotonic()
            if now - began >= _QUIET_SECONDS and now - self._told_at >= _SECONDS_BETWEEN_NOTES:
                self._told_at, self._is_told, left = now, True, began + self._patience - now
                _log.warning(
                    "Waiting for %s: %s. Trying for %.0f s more.", self._place, state.outcome.exception(), left
                )

    def _failure(self, where: str) -> PassingFault:
        tried = f", for {self._patience:g} s" if self._patience else ""
        return PassingFault(
            f"{where}: {self._last_fault}{tried}. Check the network and the server, and then try again: "
            "finished work is kept."
        )
