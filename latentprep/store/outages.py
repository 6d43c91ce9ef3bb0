"""Waiting out a server that is away, and saying so."""

import logging
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import tenacity

from latentprep.schema import stopping
from latentprep.schema.errors import LatentprepError, PassingFault, SettingsError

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
        self._last_fault, self._is_awaited = "", False

    def send(self, where: str, request: Callable[[], T]) -> T:
        """Repeats the request for as long as it raises Unanswered, until the patience is spent."""
        began = time.monotonic()
        # The requests that were queued behind one that has given up must not each wait as long again.
        if began < self._given_up_until:
            raise self._failure(where)
        failed_at = cache(time.monotonic)  # the first time. A large file may have been on its way for long before

        def is_over(_: object) -> bool:
            return failed_at() + self._patience <= time.monotonic() or self._given_up_until > began

        def tell(state: tenacity.RetryCallState) -> None:
            if state.outcome and time.monotonic() - began >= _QUIET_SECONDS:
                self._tell(str(state.outcome.exception()), failed_at() + self._patience)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unanswered),
            wait=tenacity.wait_random_exponential(multiplier=0.2, max=5),
            stop=is_over,
            before_sleep=tell,
            sleep=stopping.pause,
            reraise=True,
        )
        try:
            answer = retrying(request)
        except Unanswered as fault:
            self._last_fault = str(fault)
            if self._patience and self._answered_at < failed_at():
                self._given_up_until = time.monotonic() + _GIVEN_UP_SECONDS
            raise self._failure(where) from fault
        except LatentprepError:  # such as Missing, which is an answer too
            self._note_answer(began)
            raise
        self._note_answer(began)
        return answer

    def _tell(self, fault: str, until: float) -> None:
        with self._telling:
            if (now := time.monotonic()) - self._told_at >= _SECONDS_BETWEEN_NOTES:
                self._told_at, self._is_awaited = now, True
                _log.warning("Waiting for %s: %s. Trying for %.0f s more.", self._place, fault, until - now)

    def _note_answer(self, asked_at: float) -> None:
        with self._telling:
            self._answered_at = time.monotonic()
            if self._is_awaited and asked_at < self._told_at:
                self._told_at, self._is_awaited = float("-inf"), False
                _log.warning("%s answers again.", self._place)

    def _failure(self, where: str) -> PassingFault:
        tried = f", for {self._patience:g} s" if self._patience else ""
        return PassingFault(
            f"{where}: {self._last_fault}{tried}. Check the network and the server, and then try again: "
            "finished work is kept."
        )
