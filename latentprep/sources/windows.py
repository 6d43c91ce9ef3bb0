"""The windows that a manifest's record gives, from whichever of its columns say so."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from latentprep.config.reading import Manifest
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.sources.cells import filled, unprinted
from latentprep.sources.names import is_image, plain
from latentprep.sources.pairs import (
    has_two_clocks,
    hides_a_window,
    is_like_a_window,
    is_meant_for_a_time,
    pair_in,
    pairs_in,
    split_frames,
)
from latentprep.sources.spans import HOW_TO_IGNORE, Span, Stated
from latentprep.sources.times import Time, is_time, time_of
from latentprep.sources.window_names import Meaning, Role, abbreviated_sides, meaning_of

_ROLES: tuple[Role, ...] = ("start", "end", "duration", "window")


class Column(NamedTuple):
    position: int
    name: str
    meaning: Meaning | None


class WindowColumns:
    """Follows one manifest's records. If it `insists`, a column that looks like a window must be understood."""

    def __init__(self, settings: Manifest, insists: bool) -> None:
        self._unit, self._ignored = settings.time_unit, set(map(plain, settings.columns.ignore))
        self.named = {role: name for role in _ROLES if (name := getattr(settings.columns, role))}
        self._spreads = False  # whether the column that is named as the window has turned out to hold objects
        is_complete = "window" in self.named or ("start" in self.named and len(self.named) > 1)
        self._insists = insists and not is_complete

    def may_read(self, key: str) -> bool:
        return self._meaning_of(key) is not None

    def are_parts(self, key: str, first: dict[str, Any]) -> bool:
        """Whether the objects in a column, of which this is the first, are windows of the record's file.

        Objects under any other name, such as a transcript's words, may have times too, and are passed over.
        """
        outer = self._meaning_of(key) if key in self.named.values() else meaning_of(key)
        is_for_parts = (outer and outer.role == "window") or plain(key) in ("caption", "captions", "sentences")
        are_parts = bool(is_for_parts) and plain(key) not in self._ignored and self._has_times(first)
        self._spreads |= are_parts and key == self.named.get("window")
        return are_parts

    @property
    def required(self) -> dict[Role, str]:
        """The named columns that records must have."""
        return {} if self._spreads else self.named

    def _has_times(self, cells: dict[str, Any]) -> bool:
        timed = (unprinted(value) for name, value in cells.items() if meaning_of(name))
        return any(is_time(value) or pairs_in(value) for value in timed)

    def columns_among(self, keys: Sequence[str], taken: Sequence[int]) -> list[Column]:
        wanted = (each for each in enumerate(keys) if each[0] not in taken and plain(each[1]) not in self._ignored)
        columns = [Column(position, key, self._meaning_of(key)) for position, key in wanted]
        timed = [each.meaning for each in columns if each.meaning and each.meaning.role in _ROLES[:3]]
        doubted = Meaning(None, is_for_one_time=True)
        in_pairs = abbreviated_sides([each.name for each in columns if not (each.meaning and each.meaning.is_sure)])
        columns = [each._replace(meaning=doubted) if each.name in in_pairs else each for each in columns]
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
        if self.named.get("window") and self._spreads:
            return meaning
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
                if length.time == Time():  # as programs write it when they do not know
                    continue
                ends.append(Stated(length.column, length.time.plus(starts[0].time if starts else Time())))
            spans.append(Span(starts, ends))
        return spans

    def _read(self, column: Column, value: Any) -> Iterator[tuple[str, list[Time | None]]]:
        if isinstance(value, dict) and hides_a_window(value, column.meaning):
            self._not_understood(column, value)
        if (meaning := column.meaning) is None:
            if has_two_clocks(value):
                self._not_understood(column, value)
            return
        value, unit = unprinted(value), meaning.unit or self._unit or "seconds"
        if meaning.role in ("start", "end", "duration"):
            values = value if isinstance(value, list) else [value]
            is_picture = isinstance(value, str) and is_image(value)  # such as a start_frame to condition on
            is_sure = meaning.is_sure and not (unit == "frames" and re.fullmatch(r"\D+ \D+", str(value)))  # described
            is_meant = is_sure or any(map(is_meant_for_a_time, values))
            if values and is_meant and not is_picture:
                yield meaning.role, [time_of(each, unit) for each in values]
        elif (pairs := pairs_in(split_frames(value) if unit == "frames" else value)) is None:
            is_nested = isinstance(value, list) and any(pair_in(each) for each in value)  # so only some are wrong
            if value != [] and (meaning.is_sure or (is_nested and meaning.role and meaning.says_time)):
                raise Rejected("bad_time", f"{str(value)[:40]!r} is not a start and an end. Write [1.5, 4].")
            if is_like_a_window(value, meaning):
                self._not_understood(column, value)
        elif meaning.role is None or not self._knows_unit(meaning, pairs):
            self._not_understood(column, value)
        else:
            yield "start", [time_of(start, unit) for start, _ in pairs]
            yield "end", [time_of(end, unit) for _, end in pairs]

    def _knows_unit(self, meaning: Meaning, pairs: list[list[Any]]) -> bool:
        """Under a name such as `cut`, whole numbers are as often frames as seconds."""
        is_whole = all(re.fullmatch(r"\d+(\.0*)?", str(each).strip()) for pair in pairs for each in pair)
        return bool(meaning.unit or self._unit or meaning.says_time) or not is_whole

    def _not_understood(self, column: Column, value: Any) -> None:
        if not self._insists:
            return
        name, role = json.dumps(column.name, ensure_ascii=False), "start" if is_time(value) else "window"
        others = "" if role == "window" else ", and likewise its `end` or `duration`"
        raise SettingsError(
            f"the column {column.name!r}, with {str(value)[:40]}, looks like a part of the video, and it is not clear "
            f"which. Name it{others}: `manifest: {{columns: {{{role}: {name}}}, time_unit: seconds}}`, where the unit "
            f"may also be frames or milliseconds. To use whole files, set {HOW_TO_IGNORE.format(name)}."
        )


def _is_length(column: Column) -> bool:
    return column.meaning is not None and column.meaning.role == "duration"
