"""What watching a file has measured, and what that says about a stretch of it under a dataset's thresholds.

No threshold goes into the measurements, so they are kept for as long as the file's content stays the same.
"""

import io
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

REVISION = 1  # raise it whenever a file may be measured otherwise
DRIFT_SECONDS = 0.5
_ROUNDING = 1e-6
_THINNEST_BAR = 0.01  # of the side
_LOPSIDED = 0.02  # of the side: how much a pair of bars may differ

Values = NDArray[np.float16]


@dataclass(frozen=True)
class Signals:
    """A still has one frame. Light and its changes are shares of white."""

    # For each frame.
    times: NDArray[np.float64]
    cut: Values  # how far its change from the last frame stands out. Unrelated pictures give about 1
    light: Values  # what all but the brightest 2% of it stays under
    step: Values  # how much its most changed spots differ from the last frame's
    drift: Values  # the same, from the frame DRIFT_SECONDS earlier
    # For a few frames a second that are not black.
    border_times: NDArray[np.float64]
    borders: NDArray[np.float32]  # the black share at the left, top, right and bottom
    edges: NDArray[np.bool_]  # whether the picture begins there in a straight line

    def dump(self) -> bytes:
        np.savez_compressed(file := io.BytesIO(), **vars(self))
        return file.getvalue()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls(*(arrays[field.name] for field in fields(cls)))

    def cuts(self, threshold: float) -> NDArray[np.float64]:
        """When each shot but the first begins."""
        return self.times[self.cut > threshold]

    def black_edges(self, threshold: float) -> NDArray[np.float64]:
        """When each black stretch begins or ends, as a fade does with no cut."""
        return self.times[1:][np.diff(self.light <= threshold)]

    def shown_at(self, times: NDArray[np.float64]) -> NDArray[np.intp]:
        """Numbers the frames that are on screen at these times."""
        return np.maximum(self.times.searchsorted(times, side="right") - 1, 0)

    def motion(self, first: int, last: int) -> float:
        """The largest change between these frames. A slow zoom shows only in frames that are some time apart."""
        later = slice(first + 1, last + 1)
        drift = self.drift[later][self.times[later] - DRIFT_SECONDS >= self.times[first]]
        return float(max(self.step[later].max(initial=0), drift.max(initial=0)))

    def bars(self, start: float, end: float) -> tuple[float, float, float, float]:
        """The shares at the left, top, right and bottom that are bars all through this stretch.

        A bar has a straight edge in some frame, and one like it on the opposite side. A dark sky has neither.
        """
        within = slice(*self.border_times.searchsorted([start - _ROUNDING, end - _ROUNDING]))
        borders, edges = self.borders[within], self.edges[within]
        if not len(borders):
            return 0, 0, 0, 0
        least = borders.min(axis=0)
        is_bar = (edges & (borders <= least + _THINNEST_BAR)).any(axis=0) & (least >= _THINNEST_BAR)
        opposite = np.roll(least, 2)
        both = np.where(abs(least - opposite) <= _LOPSIDED, least, np.minimum(least, opposite))
        is_pair = (is_bar | np.roll(is_bar, 2)) & (np.minimum(least, opposite) >= _THINNEST_BAR)
        left, top, right, bottom = (both * is_pair).tolist()
        return left, top, right, bottom
