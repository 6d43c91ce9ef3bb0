"""What the commands share: their common arguments, and writing to a terminal.

Captions and file names pass through here as text, never as markup or control codes.
"""

import json
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from latentprep.config.sections import absolute, local_path
from latentprep.recipes.dataset import Dataset
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

size = decimal
json_printed = threading.Event()  # a command prints one object, so its failure must not add a second


def printable(text: str) -> str:
    escaped, encoding = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text), sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def say_json(text: str) -> None:
    """Prints JSON in plain ASCII, which no terminal acts on and every locale can write."""
    json_printed.set()
    print(re.sub(r"[^\x00-\x7e]+", lambda match: json.dumps(match[0])[1:-1], text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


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


def local(what: str, advice: str = "") -> Callable[[str], Path]:
    """Gives the parser for an argument that is a path. typer's own would make a folder named s3: of an address."""
    return lambda given: local_path(given, what, advice)


File = Annotated[Path, typer.Argument(metavar="FILE", parser=local("The dataset file"), help="The dataset file.")]
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="The dataset's output (a folder or s3://), or its file.")]
Stored = Annotated[str, typer.Argument(metavar="OUTPUT", help="The dataset's output, its file, or a pulled folder.")]
Number = Annotated[int | None, typer.Option("--version", metavar="N", help="The version. The newest by default.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")]
All = Annotated[bool, typer.Option("--all", help="List everything, not the first few of each kind.")]


def dataset_file(given: str) -> Path | None:
    """Gives the path if an argument names a dataset file, even a misspelt one, and None if it names an output."""
    place = absolute(given)
    is_named_like_one = given.lower().endswith((".yaml", ".yml")) and place.startswith("/")
    return local_path(given) if Path(place).is_file() or (is_named_like_one and not Path(place).is_dir()) else None


def open_store(output: str) -> Backend:
    from latentprep.store.versions import Versions

    if (file := dataset_file(output)) is None:
        return open_backend(output)
    dataset = Dataset.load(file)
    store = open_backend(dataset.output)
    Versions(store).newest_of(dataset.name)
    return store
