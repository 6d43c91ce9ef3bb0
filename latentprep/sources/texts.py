"""A manifest as a text that is read piece by piece, so that it need not fit in memory."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import webencodings

from latentprep.schema.errors import SettingsError
from latentprep.sources.files import SourceFiles
from latentprep.store.temporary import temporary_file

MAX_MANIFEST_BYTES = 20_000_000_000
MAX_RECORD = 100_000_000  # characters in a line, or in an item of a JSON array
_PIECE = 1 << 20
_SPACE = re.compile(r"\s*")


@contextmanager
def manifest_file(files: SourceFiles, name: str) -> Iterator[Path]:
    if files.size(name) > MAX_MANIFEST_BYTES:
        raise SettingsError(f"it is larger than {MAX_MANIFEST_BYTES:,} bytes. Split it into several datasets.")
    with files.local_file(name) as path:
        yield path


@contextmanager
def open_text(files: SourceFiles, name: str) -> Iterator[TextIO]:
    """Decodes UTF-8, or what a byte-order mark says, into a temporary file. Its lines end in \\n."""
    with temporary_file() as decoded:
        with manifest_file(files, name) as path, path.open("rb") as given, decoded.open("wb") as copy:
            line = 1
            try:
                for piece in webencodings.iter_decode(iter(partial(given.read, _PIECE), b""), "utf-8", "strict")[0]:
                    if "\0" in piece:
                        raise SettingsError("it is not UTF-8 text. Save it as UTF-8.")
                    copy.write(piece.encode())
                    line += piece.count("\n")
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                raise SettingsError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None
        with decoded.open(encoding="utf-8") as text:
            yield text


def lines_of(text: TextIO) -> Iterator[str]:
    """Reads from the start, so one pass must end before the next begins."""
    text.seek(0)
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD + 1), ""), start=1):
        if len(line) > MAX_RECORD:
            raise SettingsError(f"line {number} has over {MAX_RECORD:,} characters. Give each clip a line of its own.")
        yield line


def require_modest_values(text: TextIO) -> None:
    """Refuses JSON in which no quote comes for longer than any record may be, before it is read whole."""
    text.seek(0)
    unbroken = 0
    for piece in iter(partial(text.read, _PIECE), ""):
        unbroken = 0 if '"' in piece else unbroken + len(piece)
        if unbroken > MAX_RECORD:
            raise SettingsError(f"one of its values has over {MAX_RECORD:,} characters.")


class JsonArray:
    """Iterating gives the text of each item of a JSON array."""

    def __init__(self, text: TextIO) -> None:
        text.seek(0)
        self._text, self._held, self._at = text, "", 0
        self._lines_before = 0  # in what has been let go of
        self._items = 0
        self._decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # only to find where an item ends

    def __iter__(self) -> Iterator[str]:
        self._take("[")
        if self._next_character() == "]":
            self._take("]")
        else:
            yield self._item()
            while self._take(",]") == ",":
                yield self._item()
        if self._next_character():
            raise self._invalid("there is more after the array's end", self._at)

    def _take(self, expected: str) -> str:
        if not (found := self._next_character()) or found not in expected:
            raise self._invalid(f"{' or '.join(map(repr, expected))} is expected", self._at)
        self._at += 1
        return found

    def _next_character(self) -> str:
        """Passes over space. Gives "" at the end."""
        while True:
            self._at = _SPACE.match(self._held, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def _item(self) -> str:
        self._next_character()
        while True:
            try:
                end = self._decoder.raw_decode(self._held, self._at)[1]
            except json.JSONDecodeError as error:
                invalid = self._invalid(error.msg.removesuffix(" at").lower(), error.pos)
                if not self._read_more():  # it may only have been cut off
                    raise invalid from None
            except RecursionError:
                raise self._invalid("it is nested too deeply", self._at) from None
            else:
                if len(self._held) - end > 2 or not self._read_more():  # a number may go on: 1.5e+
                    item, self._at = self._held[self._at : end], end
                    self._items += 1
                    return item

    def _read_more(self) -> bool:
        left = len(self._held) - self._at
        if left > MAX_RECORD:
            found = f"item {self._items + 1:,} has not ended after {MAX_RECORD:,} characters"
            raise SettingsError(f"{found}. Is a quote or a bracket missing?")
        if not (more := self._text.read(max(_PIECE, left))):
            return False
        self._lines_before += self._held.count("\n", 0, self._at)
        self._held, self._at = self._held[self._at :] + more, 0
        return True

    def _invalid(self, why: str, position: int) -> SettingsError:
        line = self._lines_before + self._held.count("\n", 0, position) + 1
        after = f", after item {self._items:,}" if self._items else ""
        return SettingsError(f"it is not valid JSON: {why} at line {line}{after}.")
