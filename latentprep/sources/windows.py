"""The windows that a manifest's record gives, from whichever of its columns say so."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from latentprep.config.dataset_file import Manifest
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.sources.cells import filled, unprinted
from latentprep.sources.names import is_image, plain
from latentprep.sources.spans import HOW_TO_IGNORE, Span, Stated
from latentprep.sources.times import Time, is_time, time_of
from latentprep.sources.window_names import Meaning, Role, meaning_of

_ROLES: tuple[Role, ...] = ("start", "end", "duration", "window")
_BETWEEN = re.compile(r"\s*(?:-->|->|(?<![eE])-|[\u2013\u2014~]|\sto\s)\s*|,\s+|\s+(?=\d+[:.])")
_TWO_CLOCKS = re.compile(r"""[\[(\s'"]*\d+:\d\d[\d:.,]*['"]?\s*(?:,|-+>?|\u2013|to|\s)\s*['"]?\d+:\d\d""")
_LIKE_A_NUMBER = re.compile(r"(?!\d{4}-\d\d-)[-+ ]*\d[\d:;.,\s-]*$")
_IS_A_DATE = 1e8  # as seconds since 1970


class Column(NamedTuple):
    position: int
    name: str
    meaning: Meaning | None


class WindowColumns:
    """Follows one manifest's records. If it `insists`, a column that looks like a window must be understood."""

    def __init__(self, settings: Manifest, insists: bool) -> None:
        self._unit, self._ignored = settings.time_unit, set(map(plain, settings.columns.ignore))
        self.named = {role: name for role in _ROLES if (name := getattr(settings.columns, role))}
        self._insists = insists and not self.named

    def may_read(self, key: str) -> bool:
        return self._meaning_of(key) is not None

    def are_parts(self, key: str, names: Sequence[str], values: Iterable[Any]) -> bool:
        """Objects under any other name, such as a transcript's words, may have times too, and are passed over."""
        outer = meaning_of(key)
        if not (outer and outer.role == "window") and plain(key) not in ("caption", "captions", "sentences"):
            return False
        inner = zip(map(self._meaning_of, names), map(unprinted, values), strict=True)
        return any(meaning and (is_time(value) or _pairs(value)) for meaning, value in inner)

    def columns_among(self, keys: Sequence[str], taken: Sequence[int]) -> list[Column]:
        wanted = (each for each in enumerate(keys) if each[0] not in taken and plain(each[1]) not in self._ignored)
        columns = [Column(position, key, self._meaning_of(key)) for position, key in wanted]
        timed = [each.meaning for each in columns if each.meaning and each.meaning.role in _ROLES[:3]]
        doubted = Meaning(None, is_for_one_time=True)
        return [each._replace(meaning=doubted) if self._is_doubtful(each, timed) else each for each in columns]

    def _is_doubtful(self, column: Column, timed: list[Meaning]) -> bool:
        """Whether a name that says no unit means too little beside the record's other columns."""
        meaning = column.meaning
        if meaning not in timed or meaning is None or meaning.unit or meaning.says_time:
            return False
        roles = {other.role for other in timed}
        if meaning.role == "duration" and ("end" in roles or "start" not in roles):
            return False  # it is not used
        if meaning.is_loose and not {"start", "end"} <= roles:
            return True  # such as `first`, with no `last`
        # Such as `length` beside `start_frame`.
        units = {other.unit or "seconds" for other in timed if other.role in {"start", "end"} - {meaning.role}}
        return bool(units) and "seconds" not in units and self._unit is None

    def _meaning_of(self, key: str) -> Meaning | None:
        meaning = meaning_of(key)
        for role, name in self.named.items():
            if plain(name) == plain(key):
                return Meaning(role, meaning and meaning.unit, is_sure=True, says_time=True)
        # Naming a column sets aside the others that would say the same.
        rivals = {"window"} if self.named else set()
        rivals |= set(_ROLES) if "window" in self.named else {"end"} if "duration" in self.named else set()
        return None if meaning and meaning.role in {*rivals, *self.named} else meaning

    def spans(self, columns: Sequence[Column], values: Sequence[Any]) -> list[Span]:
        """Gives at least one. Raises Rejected for a wrong value, and SettingsError for a column not understood."""
        found: dict[str, list[list[Stated | None]]] = defaultdict(list)  # by role and column, one for each window

        def note(column: Column, value: Any) -> None:
            for role, times in self._read(column, value):
                found[role].append([time and Stated(column.name, time) for time in times])

        for column in columns:
            if not _is_length(column) and (value := filled(values[column.position])) is not None:
                note(column, value)
        # Without a start a length is the file's own, and beside an end it says nothing new.
        empty = (each.meaning for each in columns if filled(values[each.position]) is None)
        has_start = found["start"] or any(meaning and meaning.role == "start" for meaning in empty)  # which is 0
        for column in columns if has_start and not found["end"] else ():
            if _is_length(column) and (value := filled(values[column.position])) is not None:
                note(column, value)
        counts = {len(times) for by_column in found.values() for times in by_column}
        if len(counts) > 1:
            raise Rejected("bad_time", f"Its lists of times differ in length: {sorted(counts)}. Make them alike.")
        spans = []
        for number in range(max(counts, default=1)):
            starts, ends, lengths = ([each for times in found[r] if (each := times[number])] for r in _ROLES[:3])
            # Of several lengths, such as seconds and frames, one may be the whole file's. The plainest is taken.
            for length in sorted(lengths, key=lambda stated: stated.time.is_counted)[:1]:
                ends.append(Stated(length.column, length.time.plus(starts[0].time if starts else Time())))
            spans.append(Span(starts, ends))
        return spans

    def _read(self, column: Column, value: Any) -> Iterator[tuple[str, list[Time | None]]]:
        if (meaning := column.meaning) is None:
            if isinstance(value, str | list) and _TWO_CLOCKS.match(str(value[:40])):
                self._not_understood(column, value)
            return
        value, unit = unprinted(value), meaning.unit or self._unit or "seconds"
        if meaning.role in ("start", "end", "duration"):
            values = value if isinstance(value, list) else [value]
            is_picture = isinstance(value, str) and is_image(value)  # such as a start_frame to condition on
            is_meant = meaning.is_sure or any(_LIKE_A_NUMBER.match(str(each)) or is_time(each) for each in values)
            if values and is_meant and not is_picture:
                yield meaning.role, [time_of(each, unit) for each in values]
        elif (pairs := _pairs(value)) is None:
            is_nested = isinstance(value, list) and any(_pair(each) for each in value)  # so only some are wrong
            if value != [] and (meaning.is_sure or (is_nested and meaning.role and meaning.says_time)):
                raise Rejected("bad_time", f"{str(value)[:40]!r} is not a start and an end. Write [1.5, 4].")
            if _is_like_a_window(value, meaning):
                self._not_understood(column, value)
        elif meaning.role is None or not self._knows_unit(meaning, pairs):
            self._not_understood(column, value)
        else:
            yield "start", [time_of(start, unit) for start, _ in pairs]
            yield "end", [time_of(end, unit) for _, end in pairs]

    def _knows_unit(self, meaning: Meaning, pairs: list[list[Any]]) -> bool:
        """Under a name such as `cut`, whole numbers are as often frames as seconds."""
        is_whole = all(str(each).strip().isdecimal() for pair in pairs for each in pair)
        return bool(meaning.unit or self._unit or meaning.says_time) or not is_whole

    def _not_understood(self, column: Column, value: Any) -> None:
        if not self._insists:
            return
        name, role = json.dumps(column.name, ensure_ascii=False), "window" if _pairs(value) else "start"
        others = "" if role == "window" else " (or as `end`, or `duration`)"
        raise SettingsError(
            f"the column {column.name!r}, with {str(value)[:40]}, looks like a part of the video, and it is not clear "
            f"which. Name it{others}: `manifest: {{columns: {{{role}: {name}}}, time_unit: seconds}}`, where the unit "
            f"may also be frames or milliseconds. To use whole files, set {HOW_TO_IGNORE.format(name)}."
        )


def _is_length(column: Column) -> bool:
    return column.meaning is not None and column.meaning.role == "duration"


def _pairs(value: Any) -> list[list[Any]] | None:
    """Reads one pair of times, or a list of pairs."""
    if pair := _pair(value):
        return [pair]
    pairs = [_pair(each) for each in value] if isinstance(value, list) else []
    return [pair for pair in pairs if pair] if pairs and all(pairs) else None


def _pair(value: Any) -> list[Any] | None:
    if isinstance(value, str) and len(value) < 80:
        value = _BETWEEN.split(value.strip().strip("[]()"))
    return value if isinstance(value, list) and len(value) == 2 and all(map(is_time, value)) else None


def _is_like_a_window(value: Any, meaning: Meaning) -> bool:
    if isinstance(value, list):
        return any((isinstance(each, list) and any(map(is_time, each))) or is_time(each) for each in value) and (
            meaning.role == "window" or meaning.is_for_one_time
        )
    if not meaning.is_for_one_time or not is_time(value):
        return False
    return not str(value).replace(".", "", 1).isdecimal() or float(value) < _IS_A_DATE
