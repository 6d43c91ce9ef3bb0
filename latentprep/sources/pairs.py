"""What a cell's value says about a window: the pairs of times in it, or that it only looks like such a pair."""

import re
from typing import Any

from latentprep.sources.times import is_time
from latentprep.sources.window_names import Meaning, meaning_of

_BETWEEN = re.compile(r"\s*(?:-->|->|(?<![eE])-|[\u2013\u2014~]|\sto\s)\s*|,\s+|;\s+|(?<=\.\d),|\s+(?=\d+[:.])")
_TWO_CLOCKS = re.compile(r"""[\[(\s'"]*\d+:\d\d[\d:.,]*['"]?\s*(?:,|-+>?|\u2013|to|\s)\s*['"]?\d+:\d\d""")
_LIKE_A_NUMBER = re.compile(r"(?!\d{4}-\d\d-)[-+ ]*\d[\d:;.,\s-]*$")
_ONLY_NUMBERS = re.compile(r"[\W_]*+\d++(?:(?:[\W_]++|to|s|ms)++\d++)++(?:[\W_]|s|ms)*+")
_DATE = re.compile(r"\b\d{4}[-/.]\d\d?[-/.]\d\d?\b|\b\d\d?[-/.]\d\d?[-/.]\d{4}\b")
_IS_A_DATE = 1e8  # as seconds since 1970


def has_two_clocks(value: Any) -> bool:
    return isinstance(value, str | list) and _TWO_CLOCKS.match(str(value[:40])) is not None


def is_meant_for_a_time(value: Any) -> bool:
    return _LIKE_A_NUMBER.match(str(value)) is not None or is_time(value)


def hides_a_window(cells: dict[Any, Any], outer: Meaning | None) -> bool:
    """Whether an object has a start and an end, or is under a window's name and has objects that have."""
    meanings = [(meaning_of(str(name)), cell) for name, cell in cells.items()]
    roles = {meaning.role for meaning, cell in meanings if meaning and (is_time(cell) or pairs_in(cell))}
    if {"start", "end"} <= roles or any(m and m.role == "window" and pairs_in(cell) for m, cell in meanings):
        return True
    inner = (cell for cell in cells.values() if isinstance(cell, dict))
    return outer is not None and outer.role == "window" and any(hides_a_window(cell, None) for cell in inner)


def split_frames(value: Any) -> Any:
    """Among frames' numbers, 100:220 is a slice and no clock."""
    found = re.fullmatch(r"(\d+)\s*(?::|\.\.)\s*(\d+)", value.strip()) if isinstance(value, str) else None
    return list(found.groups()) if found else value


def pairs_in(value: Any) -> list[list[Any]] | None:
    """Reads one pair of times, or a list of pairs."""
    if pair := pair_in(value):
        return [pair]
    pairs = [pair_in(each) for each in value] if isinstance(value, list) else []
    return [pair for pair in pairs if pair] if pairs and all(pairs) else None


def pair_in(value: Any) -> list[Any] | None:
    if isinstance(value, str) and len(value) < 80:
        value = _BETWEEN.split(value.strip().strip("[]()"))
    return value if isinstance(value, list) and len(value) == 2 and all(map(is_time, value)) else None


def is_like_a_window(value: Any, meaning: Meaning) -> bool:
    if isinstance(value, list):
        return any((isinstance(each, list) and any(map(is_time, each))) or is_time(each) for each in value) and (
            meaning.role == "window" or meaning.is_for_one_time
        )
    if meaning.role == "window" and isinstance(value, str) and not is_time(value):
        return bool(_ONLY_NUMBERS.fullmatch(value)) and not _DATE.search(value)
    if not meaning.is_for_one_time or not is_time(value):
        return False
    return not str(value).replace(".", "", 1).isdecimal() or float(value) < _IS_A_DATE
