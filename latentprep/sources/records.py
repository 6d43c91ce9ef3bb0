"""A manifest's bytes -> its records, whatever the format."""

import csv
import os
import re
import resource
from collections import deque
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from latentprep.schema.errors import SettingsError
from latentprep.sources.fields import Fields
from latentprep.sources.files import SourceFiles
from latentprep.sources.names import is_image, is_video, suffix_of
from latentprep.sources.objects import Record, from_object, keyed_by_file
from latentprep.sources.texts import MAX_RECORD, JsonArray, lines_of, manifest_file, open_text, require_modest_values

MAX_WHOLE_BYTES = 2_000_000_000
_MEMORY_PER_BYTE = 8  # of JSON that is read whole
SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")
_HEADER_WITHIN = 50  # lines
_JSON_START = 4_000_000  # characters: more than two lines with the longest caption
_DELIMITERS = ",;\t|"

csv.field_size_limit(MAX_RECORD)  # a long caption is one rejection, not an unreadable file


def read_records(files: SourceFiles, name: str, fields: Fields) -> Iterator[Record]:
    if suffix_of(name) == ".parquet":
        with manifest_file(files, name) as path:
            yield from _from_parquet(path, fields)
    else:
        with open_text(files, name) as text:
            yield from (_from_table if suffix_of(name) in (".csv", ".tsv") else _from_json)(text, fields)


def _from_parquet(path: Path, fields: Fields) -> Iterator[Record]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            keys = tuple(file.schema_arrow.names)
            if "vae_latent_bytes" in keys:
                raise SettingsError("it holds latents. To import it, give the folder that holds the parquet files.")
            batches = file.iter_batches(2000, columns=[*filter(fields.is_wanted, keys)])
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
                yield Record(f"Row {number}", keys, [row.get(key) for key in keys])
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"it cannot be read as parquet: {error}") from None


def _from_json(text: TextIO, fields: Fields) -> Iterator[Record]:
    """Tells JSON from JSON Lines by the content, since arrays are often named .jsonl, and lines .json."""
    start = text.read(_JSON_START).lstrip()
    if start.startswith("["):
        return (_from_item(f"Item {n}", item) for n, item in enumerate(JsonArray(text), start=1))
    # Within one JSON value, two objects never follow each other without a comma.
    if not any(map(all, pairwise(_is_object(line) for line in start.split("\n") if line.strip()))):
        try:
            return _from_whole(text, fields)
        except ValueError as error:
            if re.match(r"\{\s*\n", start):
                raise SettingsError(f"it is not valid JSON: {error}.") from None
            if not any(re.match(r" *\{.*\}", line) for line in lines_of(text)):
                raise SettingsError(f"it is neither JSON nor JSON Lines: {error}.") from None
    return (_from_line(f"Line {n}", line) for n, line in enumerate(lines_of(text), start=1) if line.strip())


def _is_object(line: str) -> bool:
    return not _from_line("", line).fault


def _from_whole(text: TextIO, fields: Fields) -> Iterator[Record]:
    """Reads a file that is one JSON value, and no array. It is the only form that must fit in memory."""
    if os.fstat(text.fileno()).st_size > (limit := min(MAX_WHOLE_BYTES, _usable_memory() // _MEMORY_PER_BYTE)):
        raise ValueError(f"a file of over {limit:,} bytes must be an array, or have an object on each line")
    require_modest_values(text)
    text.seek(0)
    whole = from_json(text.read())
    if isinstance(whole, dict) and whole and not any(map(fields.is_usual, whole)):
        whole = _without_wrapper(whole)
        lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        if len(lists) == 1 and not any(is_video(key) or is_image(key) for key in whole):
            whole = lists[0]  # in a wrapper, such as {"data": [...]}
        elif all(isinstance(value, str | list | dict | None) for value in whole.values()):
            return keyed_by_file(whole, fields)
    return (from_object(f"Item {n}", item) for n, item in enumerate(whole if isinstance(whole, list) else [whole], 1))


def _usable_memory() -> int:
    """The parser cannot be left to find out: it hangs when it gets no more."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    return installed if allowed == resource.RLIM_INFINITY else min(installed, allowed // 2)  # the rest is for libraries


def _without_wrapper(whole: dict[str, Any]) -> dict[str, Any]:
    """Finds the files in an object such as {"version": 1, "database": {"a": {...}, "b": {...}}}."""
    inner = [value for value in whole.values() if isinstance(value, dict) and value]
    return inner[0] if len(inner) == 1 and all(isinstance(each, dict) for each in inner[0].values()) else whole


def _from_item(where: str, item: str) -> Record:
    try:
        return from_object(where, from_json(item))
    except ValueError as error:
        raise SettingsError(f"it is not valid JSON: {where.lower()} has {error} of its own text.") from None


def _from_line(where: str, line: str) -> Record:
    try:
        return from_object(where, from_json(line))
    except ValueError as error:
        return Record(where, fault=f"it is not valid JSON ({str(error).replace('line 1 ', '')})")


def _from_table(text: TextIO, fields: Fields) -> Iterator[Record]:
    above, delimiter, keys = _header(list(islice(lines_of(text), _HEADER_WITHIN)), fields)
    rows = _rows(text, above + 1, delimiter, _quoting(text, above + 1, delimiter))
    width = max(index for index, key in enumerate(keys) if key) + 1
    for where, cells in rows:
        if any(cells[width:]) and (len(cells) > len(keys) or fields.is_wanted(keys[width - 1])):
            fault = f"it has more cells than the header, perhaps for want of quotes round a {delimiter!r}"
            yield Record(where, keys, [None] * len(keys), fault)
        elif any(cells) and cells[:width] != list(keys[:width]):  # files that were joined repeat their header
            yield Record(where, keys, [cell or None for cell in cells] + [None] * (len(keys) - len(cells)))


def _header(lines: list[str], fields: Fields) -> tuple[int, str, tuple[str, ...]]:
    """Finds the first line with two known names. Failing that it gives the best, so that a message can quote it."""
    tries = [
        (above, delimiter, tuple(map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))))
        for above, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    if not (tries := [found for found in tries if any(found[2])]):
        raise SettingsError("it is empty.")

    def rank(found: tuple[int, str, tuple[str, ...]]) -> tuple[bool, int, bool]:
        keys = found[2]
        known = min(2, sum(map(fields.is_wanted, keys)))
        return sum(map(fields.is_usual, keys)) < 2, -known, len(keys) < 2

    return min(tries, key=rank)


def _quoting(text: TextIO, start: int, delimiter: str) -> int:
    """Spreadsheets quote tab-separated cells, and scripts do not. Only reading the whole file shows which made it."""
    if delimiter == "\t" and not any('""' in line for line in lines_of(text)):
        try:
            deque(_rows(text, start, delimiter, csv.QUOTE_MINIMAL), maxlen=0)
        except SettingsError:
            return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def _rows(text: TextIO, start: int, delimiter: str, quoting: Any) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(
        islice(lines_of(text), start, None), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    number = start + 1
    try:
        for cells in reader:
            if swallowed := next(_clips_within(cells, delimiter), None):
                raise csv.Error(f"its cell runs on over the line of {swallowed}")
            yield f"Line {number}", list(map(str.strip, cells))
            number = start + reader.line_num + 1
    except csv.Error as error:
        # Going on would give later clips the wrong captions.
        advice = 'Put the whole cell in quotes, and write each quote within it twice: "A ""STOP"" sign".'
        raise SettingsError(f"line {number} has a stray quote ({error}). {advice}") from None


def _clips_within(cells: list[str], delimiter: str) -> Iterator[str]:
    """Finds clip names inside cells. Two stray quotes make one well-formed cell of all the rows between them."""
    lines = (line for cell in cells if "\n" in cell and delimiter in cell for line in cell.split("\n"))
    pieces = (piece.strip() for line in lines if delimiter in line for piece in line.split(delimiter))
    return (piece for piece in pieces if is_video(piece) or is_image(piece))
