"""Cutting measured inputs into samples, each in its bucket."""

from dataclasses import replace
from functools import cache
from itertools import islice

from latentprep.errors import Rejected
from latentprep.media.geometry import nearest_size
from latentprep.media.timing import consecutive, too_short
from latentprep.samples import Notice, Sample, input_of, sample_id
from latentprep.steps.guards import no_pixels
from latentprep.steps.inputs import measured
from latentprep.steps.run import Run

MAX_WINDOWS = 100_000  # of one input: more come from a wrong timestamp, not from footage


def cut_into_samples(run: Run) -> tuple[dict[str, list[Sample]], list[Notice]]:
    """Each input's samples, by its id, and the inputs that give none."""
    inputs, parent = measured(run), run.parent
    if run.settings.columns.imported:
        if parent and parent.columns.imported and parent.made_with.video != run.settings.made_with.video:
            raise no_pixels(inputs.samples, "they were imported without their videos. Put `video` back as it was")
        return {sample.id: [sample] for sample in inputs.samples}, inputs.rejections

    sizes, lengths, fps = run.dataset.sizes, run.dataset.frames, run.dataset.fps
    most = MAX_WINDOWS + 1 if run.dataset.video.clips == "all" else 1
    size_for = cache(lambda width, height: nearest_size(sizes, width, height))
    samples = {}
    for given in inputs.samples:
        width, height = size_for(given.file_width, given.file_height)
        try:
            windows = _windows(given, lengths, fps, most) if given.file_duration else [(given.span_start, 1)]
        except Rejected as rejected:
            inputs.rejections.append(given.notice(rejected.reason, rejected.detail))
            continue
        kind = "video" if given.file_duration else "image"
        fitted = replace(given, media_type=kind, width=width, height=height, fps=fps)
        samples[given.id] = [
            replace(fitted, id=sample_id(*input_of(given), start), start=start, num_frames=count)
            for start, count in windows
        ]
    return samples, inputs.rejections


def _windows(given: Sample, lengths: tuple[int, ...], fps: float, most: int) -> list[tuple[float, int]]:
    """Each one's start and length."""
    if given.span_start >= given.file_duration:
        detail = f"It starts at {given.span_start:g} s, but the file is {given.file_duration:.2f} s long."
        raise Rejected("bad_time", f"{detail} Give times in seconds.")
    duration = min(given.span_end or given.file_duration, given.file_duration) - given.span_start
    found = list(islice(consecutive(lengths, fps, duration), most))
    if not found:
        raise too_short(min(lengths), fps, duration, given.file_fps)
    if len(found) > MAX_WINDOWS:
        raise Rejected(
            "too_large", f"Its {duration:,.0f} s give over {MAX_WINDOWS:,} windows. Give start and end times."
        )
    return [(round(given.span_start + first / fps, 6), count) for first, count in found]
