"""What the commands share: their common arguments, and writing to a terminal.

Captions and file names pass through here as text, never as markup or control codes.
"""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich import progress as bars
from rich.console import Console
from rich.filesize import decimal

from latentprep.recipes.dataset import Dataset
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

size = decimal


def _printable(text: str) -> str:
    escaped, encoding = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text), sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(_printable(text), flush=True)


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"error: {text}")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def warnings_noted() -> Iterator[None]:
    """The store says through its log why it is waiting, since a trainer uses it too."""
    log, handler = logging.getLogger("latentprep"), _Notes(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say_some(lines: Sequence[str], limit: int | None, indent: str = "  ", total: int = 0) -> None:
    """`total` says how many lines there are, if only the first are given."""
    for line in lines[:limit]:
        say(indent + line)
    if limit is not None and len(lines) > limit:
        say(f"{indent}... and {(total or len(lines)) - limit:,} more")


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def expect(self, step: str, total: int) -> None:
        self._display.start()
        self._tasks[step] = self._display.add_task(step, total=total)

    def advance(self, step: str, count: int = 1) -> None:
        if step in self._tasks:
            self._display.advance(self._tasks[step], count)

    def tell(self, news: str) -> None:
        self._display.console.out(_printable(news), highlight=False)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    try:
        yield _Bars(display)
    finally:
        if display.live.is_started:
            display.stop()


File = Annotated[Path, typer.Argument(metavar="FILE", help="The dataset file.")]
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="The dataset's output (a folder or s3://), or its file.")]
Number = Annotated[int | None, typer.Option("--version", metavar="N", help="The version. The newest by default.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")]
All = Annotated[bool, typer.Option("--all", help="List everything, not the first few of each kind.")]


def open_store(output: str) -> Backend:
    from latentprep.store.versions import Versions

    if not Path(output).is_file():
        return open_backend(output)
    dataset = Dataset.load(Path(output))
    store = open_backend(dataset.output)
    Versions(store).newest_of(dataset.name)
    return store
