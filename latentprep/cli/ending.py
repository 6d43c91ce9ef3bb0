"""How every command ends: its exit status, what it says when it fails or is stopped, and its one JSON object."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import Literal

from latentprep.cli.console import complain, json_printed, note, say_json
from latentprep.schema import stopping
from latentprep.schema.errors import LatentprepError, PassingFault, SettingsError, as_our_errors

Cause = Literal["settings", "outage", "stopped", "data", "bug"]


class _Interrupted(Exception):
    """Carries a command's last words past typer, which would swallow a KeyboardInterrupt."""


@contextmanager
def if_stopped(words: str | Callable[[], str]) -> Iterator[None]:
    """Gives what to tell a user who stops the work inside: what is kept, and how to go on."""
    try:
        yield
    except KeyboardInterrupt as stop:
        raise _Interrupted(words if isinstance(words, str) else words()) from stop


def run_to_the_end(command: Callable[[], object]) -> None:
    """Runs a command. If that fails, it says why and exits with the status for the cause."""
    json_printed.clear()

    def without_tidying(number: int) -> None:
        _say_stopped(number, "A request hung, so the process did not wait for it. Finished work is kept.")

    with stopping.on_signals(without_tidying) as signals:
        try:
            with as_our_errors():
                command()
        except BaseException as error:
            if not signals:
                _fail(error)
                raise
            _say_stopped(signals[0], str(error) if isinstance(error, _Interrupted) else "")
            sys.exit(128 + signals[0])


def _fail(error: BaseException) -> None:
    """Exits for an error of ours. Any other is left to the caller, which ends with its status or its traceback."""
    if isinstance(error, LatentprepError):
        is_setting, may_pass = isinstance(error, SettingsError), isinstance(error, PassingFault)
        _answer("settings" if is_setting else "outage" if may_pass else "data", str(error))
        complain(str(error))
        sys.exit(2 if is_setting else 1)
    if not isinstance(error, SystemExit):
        _answer("bug", f"{type(error).__name__}: {error}")
    elif error.code:
        # typer has printed the usage, and exits while it handles the error that says what was wrong with the call.
        _answer("settings", getattr(error.__context__, "format_message", lambda: "The call was wrong.")())


def _say_stopped(number: int, last_words: str) -> None:
    message = f"Stopped by {signal.Signals(number).name}. {last_words}".strip()
    _answer("stopped", message)
    with suppress(OSError):  # after SIGHUP there may be no terminal
        note(message)


def _answer(cause: Cause, message: str) -> None:
    """Prints the object that --json has promised, unless the command has printed its own."""
    # The arguments themselves are searched, since they may be what could not be parsed.
    if "--json" in takewhile(lambda word: word != "--", sys.argv[1:]) and not json_printed.is_set():
        with suppress(OSError):  # the reader may have gone
            say_json(json.dumps({"state": "failed", "ok": False, "cause": cause, "error": message}))
