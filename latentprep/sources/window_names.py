"""What a column's name says about a window: which end of it the column gives, and in which unit."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from latentprep.config.reading import TimeUnit

Role = Literal["start", "end", "duration", "window"]

_UNITS: dict[str, TimeUnit] = dict.fromkeys(["s", "sec", "secs", "second", "seconds"], "seconds")
_UNITS |= dict.fromkeys(["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"], "milliseconds")
_UNITS |= dict.fromkeys(["us", "usec", "micros", "microseconds"], "microseconds")
_UNITS |= dict.fromkeys(["frame", "frames"], "frames")
_SIDES: dict[str, Role] = {"start": "start", "starts": "start", "end": "end", "ends": "end"}
# These have everyday meanings too, so they count only where their values are times.
_LOOSE_SIDES: dict[str, Role] = dict.fromkeys(["begin", "beginning", "onset", "from", "in", "first"], "start")
_LOOSE_SIDES |= dict.fromkeys(["stop", "finish", "until", "to", "out", "last"], "end")
_LENGTHS = {"duration", "durations", "dur", "length", "len"}
_TIMES = {"time", "times", "timestamp", "timestamps", "timecode", "timecodes", "tc", "ts", "t"}
_PARTS = {"clip", "cut", "segment", "scene", "shot", "span", "window", "range", "interval", "trim", "event", "action"}
_PARTS |= {f"{part}s" for part in _PARTS} | {"seg", "annotations", "boundaries", "moment", "moments"}
_FILLERS = {"at", "of", "point", "pos", "position", "list", "caption", "video"}
_OF_FRAMES = {"idx", "index", "indices", "id", "no", "num", "number"}
_HINTS = {"offset", "seek", "ss", "st", "et", "ed", "t0", "t1", "t2", "pts"}
_KNOWN = sorted(
    {*_UNITS, *_SIDES, *_LOOSE_SIDES, *_LENGTHS, *_TIMES, *_PARTS, *_FILLERS, *_OF_FRAMES} - {"s", "t"} | {"stamp"},
    key=lambda word: -len(word),
)
_RUN_TOGETHER = re.compile("|".join(_KNOWN))


class Meaning(NamedTuple):
    role: Role | None  # None if the name only looks as if it had to do with a window
    unit: TimeUnit | None = None
    is_sure: bool = False  # whether a value that is no time is a mistake, and not a sign of another meaning
    says_time: bool = False
    is_loose: bool = False  # whether it names a side by a word with other meanings, such as "first"
    is_for_one_time: bool = False  # whether a single time in it, and not only a pair, looks like a window


@lru_cache(1024)
def meaning_of(name: str) -> Meaning | None:
    """Gives None for a column that has nothing to do with a window."""
    words = _words(name)
    if "in" in words and words & _UNITS.keys() and words & (_SIDES.keys() | _LENGTHS):  # start_in_seconds
        words.remove("in")
    units = {_UNITS[word] for word in words if word in _UNITS}
    unit = units.pop() if len(units) == 1 else None
    sides = {(_SIDES | _LOOSE_SIDES)[word] for word in words if word in _SIDES or word in _LOOSE_SIDES}
    known = {*_UNITS, *_SIDES, *_LOOSE_SIDES, *_LENGTHS, *_TIMES, *_PARTS, *_FILLERS}
    is_plain = words <= known | (_OF_FRAMES if unit == "frames" else set()) and not units
    says_time = bool(words & _TIMES)

    if is_plain and len(sides) == 1 and not words & _LENGTHS:
        is_sure = bool(words & _SIDES.keys()) and not words & (_PARTS | _FILLERS)  # an end_scene may be words
        return Meaning(sides.pop(), unit, is_sure, says_time, is_loose=not words & _SIDES.keys(), is_for_one_time=True)
    if not sides and (words & _LENGTHS or words in ({"num", "frames"}, {"n", "frames"}, {"frame", "count"})):
        is_of_a_window = not words & {"video", "caption"} and (is_plain or not words & _LENGTHS)
        return Meaning("duration", unit, says_time=says_time) if is_of_a_window else None
    if is_plain and (len(sides) == 2 or says_time or unit or words & _PARTS):
        return Meaning("window", unit, says_time=says_time, is_for_one_time=says_time)
    has_side = words & {*_SIDES, "begin", "stop", "onset"} or (sides and (says_time or unit))
    if has_side or (words <= _HINTS | known and words & _HINTS):
        return Meaning(None, unit, is_for_one_time=True)
    return Meaning(None, unit) if says_time or words & _PARTS or unit == "frames" else None


def abbreviated_sides(names: Iterable[str]) -> set[str]:
    """Picks pairs of names that differ only as s and e, or 1 and 2, do: sframe and eframe, time1 and time2."""
    found: set[str] = set()
    by_plain = {re.sub(r"[\s_-]", "", name.lower()): name for name in names}
    for rest in ("", "time", "frame", "sec", "ms", "t", "f"):
        for first, last in [("s" + rest, "e" + rest), (rest + "s", rest + "e"), (rest + "1", rest + "2")]:
            if first in by_plain and last in by_plain and (rest or first == "s"):
                found |= {by_plain[first], by_plain[last]}
    return found


def _words(name: str) -> set[str]:
    """Splits at signs and at capitals, and splits a word such as "starttime" that is made of known ones."""
    words: set[str] = set()
    for word in re.findall(r"[a-z]+\d*|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        parts = _RUN_TOGETHER.findall(word)
        words.update(parts if "".join(parts) == word and _is_compound(parts) else [word])
    return words - {"stamp"}


def _is_compound(parts: list[str]) -> bool:
    """Short words make up many others by chance, as "into" and "tots" show."""
    return any(len(part) > 3 or part == "end" for part in parts)
