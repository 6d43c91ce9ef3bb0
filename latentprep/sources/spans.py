"""The part of a file that an input is for: settling it from what a manifest states, and holding it to the file."""

import json
import re
from dataclasses import replace
from typing import NamedTuple

from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample, input_of, sample_id
from latentprep.sources.names import plain
from latentprep.sources.times import Time

HOW_TO_IGNORE = "`manifest: {{columns: {{ignore: [{}]}}}}`"
_AGREEING = 0.1  # seconds, and a frame or two, within which two columns give the same time
_OVERSHOOT = 0.25  # seconds past a file's end that rounding explains


class Stated(NamedTuple):
    """A time as one column gives it."""

    column: str
    time: Time


class Span(NamedTuple):
    """Several columns may each give the start, or the end. They must agree."""

    starts: list[Stated]
    ends: list[Stated]

    def onto(self, sample: Sample) -> Sample:
        """Sets the span of an input, and with that its id. If it is counted in frames, `settled` has to finish it."""
        if any(stated.time.is_counted for stated in (*self.starts, *self.ends)):
            return replace(sample, counted_span=json.dumps(self))
        return _spanned(sample, self, fps=0)


def settled(sample: Sample, fps: float) -> Sample:
    """Finishes a span that is counted in frames, at its file's own rate. Raises Rejected."""
    starts, ends = ([Stated(name, Time(*time)) for name, time in side] for side in json.loads(sample.counted_span))
    return _spanned(replace(sample, counted_span=""), Span(starts, ends), fps)


def _spanned(sample: Sample, span: Span, fps: float) -> Sample:
    start, end = _agreed(span.starts, fps), _agreed(span.ends, fps)
    if end is not None and end <= (start or 0):
        raise Rejected("bad_time", f"It ends at {end:g} s, which is not after its start. Correct the times.")
    return replace(sample, id=sample_id(*input_of(sample), start or 0), span_start=start or 0.0, span_end=end or 0.0)


def _agreed(side: list[Stated], fps: float) -> float | None:
    """Gives the time in seconds. A plain time is trusted over a count of frames, which may start at 0 or at 1."""
    if not side:
        return None
    first, *others = sorted(side, key=lambda stated: (stated.time.is_counted, not _is_usual(stated.column)))
    seconds = first.time.at(fps)
    for other in others:
        if abs(other.time.at(fps) - seconds) > _AGREEING + (2 / fps + seconds / 500 if other.time.is_counted else 0):
            found = f"{first.column} gives {seconds:g} s, and {other.column} {other.time.at(fps):g} s."
            raise Rejected("bad_time", f"{found} Set one aside: {HOW_TO_IGNORE.format(other.column)}.")
    return seconds


def _is_usual(column: str) -> bool:
    """These come first, so that a row keeps its id if the manifest has a rounded copy of them too."""
    return re.fullmatch("(start|end)(time|sec)?", plain(column)) is not None


def check_against_file(sample: Sample) -> str | None:
    """Holds a measured input's span to its file. Raises Rejected, or gives a warning's text if the end lies past it."""
    start, end, length = sample.span_start, sample.span_end, sample.file_duration
    if not length:
        return None
    ignore = f"To use whole files, set {HOW_TO_IGNORE.format('start, end')}, with your columns' names."
    if end > length + _OVERSHOOT and abs(end - start - length) <= min(start, end - start) / 2:
        whole = "If a `duration` is the whole file's, ignore only that."
        found = f"It runs from {start:g} to {end:g} s, but the file is {length:.2f} s long"
        raise Rejected(
            "bad_time", f"{found}, so it seems to be cut already, and the times are the original's. {ignore} {whole}"
        )
    units = "If the times are not seconds, set manifest.time_unit."
    if start >= length:
        raise Rejected("bad_time", f"It starts at {start:g} s, but the file is {length:.2f} s long. {units} {ignore}")
    return f"It ends at {end:g} s, but the file is {length:.2f} s long. {units}" if end > length + 1 else None
