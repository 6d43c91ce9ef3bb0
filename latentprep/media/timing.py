"""Output frame k is the frame on screen k / fps seconds after the first."""

from collections.abc import Iterable

from latentprep.errors import Rejected

# Matroska and WebM round timestamps to milliseconds, so a frame may be stamped this much after it is due.
_ROUNDING = 0.001


def sample_time(index: int, fps: float) -> float:
    return index / fps + _ROUNDING


def longest_that_fits(lengths: Iterable[int], fps: float, duration: float, source_fps: float) -> int:
    lengths = sorted(lengths)
    if fitting := [count for count in lengths if sample_time(count - 1, fps) < duration]:
        return fitting[-1]
    raise too_short(lengths[0], fps, duration, source_fps)


def too_short(num_frames: int, fps: float, duration: float, source_fps: float) -> Rejected:
    return Rejected(
        "too_short",
        f"{duration:.2f} s long at {source_fps:.4g} fps, but {num_frames} frames at {fps:g} fps need "
        f"{num_frames / fps:.2f} s. Add a shorter length to video.frames.",
    )
