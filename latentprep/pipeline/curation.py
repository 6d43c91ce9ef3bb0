"""`curate`: cuts an input at its scene changes, crops its bars, and rejects the windows that are not worth encoding."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from latentprep.config.reading import Curate
from latentprep.media.signals import Signals
from latentprep.media.windows import sample_time
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Notice, Sample

Fit = Callable[[Sample], list[Sample]]

# Seconds between a shot's end and the next. Without it, rounding would decide where a frame that is due at a cut goes.
_CLEARANCE = 1e-5
_MOST_BLACK = 0.1  # of a window's frames
_BLEED = 2  # pixels beside a bar, which compression and scaling darken
_LEAST_LEFT = 0.2  # of a side. Less is a subject on a black ground


def curated(given: Sample, signals: Signals, rules: Curate, fit: Fit) -> Iterator[Sample | Notice]:
    """Gives each of the input's windows as a sample or as a rejection. Raises Rejected if it has none."""
    whole = fit(given)  # so that an input which is too short anyway is rejected for that
    shots, found = _shots(given, signals, rules), False
    for start, end in shots:
        shot = replace(given, span_start=start, span_end=end) if len(shots) > 1 else given
        try:
            windows = _fitted(shot, signals, rules, fit, whole if shot is given else None)
        except Rejected as why:
            if why.reason != "too_short":
                raise
            continue
        for window in windows:
            found, sample = True, replace(window, span_start=given.span_start, span_end=given.span_end)
            fault = _fault_of(sample, signals, rules)
            yield sample.notice(*fault) if fault else sample
    if not found:
        longest = max(end - start for start, end in shots)
        advice = "Add a shorter length to video.frames, or raise curate.cut_threshold."
        raise Rejected("cut", f"The longest of its {len(shots)} shots, {longest:.2f} s, fills no window. {advice}")


def _shots(given: Sample, signals: Signals, rules: Curate) -> list[tuple[float, float]]:
    """Gives the start and end of each stretch that is cut into windows by itself."""
    start, end = given.span_start, min(given.span_end or given.file_duration, given.file_duration)
    if rules.cuts != "split" or not given.file_duration:
        return [(start, end)]
    edges = signals.cuts(rules.cut_threshold)
    if rules.black == "reject":
        edges = np.union1d(edges, signals.black_edges(rules.black_threshold))
    inner = edges[(edges > start + sample_time(0, 1)) & (edges < end)]
    starts = [math.floor(edge * 1e6) / 1e6 for edge in inner.tolist()]  # a window starts at a whole microsecond
    return list(zip([start, *starts], [*(each - _CLEARANCE for each in starts), end], strict=True))


def _fitted(shot: Sample, signals: Signals, rules: Curate, fit: Fit, known: list[Sample] | None) -> list[Sample]:
    """The bucket is chosen for the picture that is left inside the bars."""
    windows = known or fit(shot)
    if rules.bars == "off":
        return windows
    last = windows[-1]
    shares = signals.bars(windows[0].start, last.start + last.num_frames / last.fps)
    sides = (shot.file_width, shot.file_height) * 2
    left, top, right, bottom = (
        round(share * side) + _BLEED if share else 0 for share, side in zip(shares, sides, strict=True)
    )
    width, height = shot.file_width - left - right, shot.file_height - top - bottom
    if not any(shares) or min(width / shot.file_width, height / shot.file_height) < _LEAST_LEFT:
        return windows
    inside = fit(replace(shot, file_width=width, file_height=height))
    crop = f"{left},{top},{right},{bottom}"
    return [replace(each, file_width=shot.file_width, file_height=shot.file_height, crop=crop) for each in inside]


def _fault_of(sample: Sample, signals: Signals, rules: Curate) -> tuple[str, str] | None:
    """Judges the very frames that the window would have."""
    shown = signals.shown_at(sample.start + np.array([sample_time(n, sample.fps) for n in range(sample.num_frames)]))
    first, last = int(shown[0]), int(shown[-1])
    it = f"Its window from {sample.start:.2f} s" if sample.file_duration else "It"
    if rules.black == "reject" and (black := (signals.light[shown] <= rules.black_threshold).mean()) > _MOST_BLACK:
        share = "" if black == 1 else f" for {black:.0%} of its frames"
        return "black", f"{it} is black{share}. If it is only dark, lower curate.black_threshold."
    if rules.cuts == "reject" and len(cuts := np.flatnonzero(signals.cut[first + 1 : last + 1] > rules.cut_threshold)):
        at = signals.times[first + 1 + cuts[0]]
        return "cut", f"{it} has a cut at {at:.2f} s. To keep the shots, set `curate: {{cuts: split}}`."
    is_clip = sample.num_frames > 1
    if rules.static == "reject" and is_clip and (motion := signals.motion(first, last)) < rules.static_threshold:
        return (
            "static",
            f"{it} hardly moves. To keep it, lower curate.static_threshold to {math.floor(motion * 1000) / 1000:g}.",
        )
    return None
