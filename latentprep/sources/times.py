"""A moment or a length in a video, in the forms that manifests write them."""

import datetime
import re
from typing import Any, NamedTuple, Self

from latentprep.config.reading import TimeUnit
from latentprep.schema.errors import Rejected
from latentprep.sources.cells import filled

_SECONDS_IN = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6}
_DECIMAL = r"(?:\d+(?:[.,]\d*)?|\.\d+)"
_NUMBER = re.compile(rf"{_DECIMAL}(?:e[-+]?\d{{1,2}})?")
_CLOCK = re.compile(rf"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):({_DECIMAL})")  # pandas and Python print the days
_TIMECODE = re.compile(r"(\d+):(\d\d):(\d\d)([:;])(\d\d)")  # a semicolon marks drop-frame
_WITH_UNITS = re.compile(
    rf"(?:pt)?(?:({_DECIMAL}) ?h ?)?(?:({_DECIMAL}) ?m(?:in)?(?!s) ?)?(?:({_DECIMAL}) ?s(?:ecs?|econds?)? ?)?"
    rf"(?:({_DECIMAL}) ?ms)?"
)


class Time(NamedTuple):
    """A sum of parts. All but the first take the file's frame rate to turn into seconds."""

    seconds: float = 0.0
    frames: float = 0.0
    timecode_seconds: int = 0  # each has a whole number of frames: 30 at 29.97 fps
    dropping_minutes: int = 0  # of a drop-frame timecode, which skips 2 numbers of every 30 at their start

    @property
    def is_counted(self) -> bool:
        return any(self[1:])

    def plus(self, other: Self) -> "Time":
        return Time._make(ours + theirs for ours, theirs in zip(self, other, strict=True))

    def at(self, fps: float) -> float:
        """Gives it in seconds."""
        frames = self.frames + round(fps) * self.timecode_seconds - round(fps / 15) * self.dropping_minutes
        return round(self.seconds + (frames / fps if frames else 0), 6)


def time_of(given: Any, unit: TimeUnit) -> Time | None:
    """Reads a bare number in `unit`, and any other form as what it says. Gives None for an empty cell."""
    if isinstance(given, datetime.timedelta):
        return Time(given.total_seconds())
    text = "" if filled(given) is None else f"{given:.6f}" if isinstance(given, float) else str(given).strip().lower()
    if text in ("", "nan", "nat"):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}( ?[a-z]+)?", text):
        raise Rejected("bad_time", f"The comma in the time {text} may mark decimals or thousands. Use a point.")
    if unit != "seconds" and isinstance(given, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise Rejected("bad_time", f"The point in {text} {unit} may mark decimals or thousands. Write a whole number.")
    if len(text) <= 32 and (time := _parsed(text, unit)) is not None:
        return time
    raise Rejected("bad_time", f"{str(given).strip()[:24]!r} is not a time. Write seconds, such as 12.5, or 0:01:02.5.")


def is_time(given: Any) -> bool:
    try:
        return time_of(given, "seconds") is not None
    except Rejected as rejected:
        return "thousands" in rejected.detail


def _parsed(text: str, unit: TimeUnit) -> Time | None:
    if _NUMBER.fullmatch(text):
        if unit != "frames":
            return Time(_number(text) * _SECONDS_IN[unit])
        if not _number(text).is_integer():
            raise Rejected("bad_time", f"{_number(text):g} is not a frame's number. Write a whole number.")
        return Time(frames=_number(text))
    if code := _TIMECODE.fullmatch(text):
        minutes = 60 * int(code[1]) + int(code[2])
        return Time(0, int(code[5]), 60 * minutes + int(code[3]), minutes - minutes // 10 if code[4] == ";" else 0)
    if clock := _CLOCK.fullmatch(text):
        return Time(sum(_number(part) * size for part, size in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)))
    if (named := _WITH_UNITS.fullmatch(text)) and any(named.groups()):
        return Time(sum(_number(part) * size for part, size in zip(named.groups(), (3600, 60, 1, 1e-3), strict=True)))
    return None


def _number(text: str | None) -> float:
    return float(text.replace(",", ".")) if text else 0.0
