"""Scores each frame for being the first of a new shot.

A plain difference between frames, which is what FFmpeg's scdet takes, is as large in a fast pan or a flash as at a
cut. So three things are taken off it: what a shift or a change of exposure explains, what is undone within a moment,
and what the neighbouring frames have too. Colour histograms, which no motion moves much, find the cuts within fast
action.
"""

from array import array
from collections import deque
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Pixels = NDArray[np.float32]

_SLIGHT = 0.05  # a difference below every threshold, which is not worth explaining
_LEAST_CONTRAST = 12  # of 255: noise in a flat picture is no large change
_BLACK = 16
_FLASH_SECONDS, _FLASH_LIGHT, _BLOWN = 0.35, 6, 180
_UNRELATED = 0.9
# Frames on either side of a flash show one scene if either holds. Shots of one film often have like colours.
_SAME_PICTURE, _SAME_COLOURS = 0.45, 0.1


class Glimpse:
    """A frame at a few thousand pixels."""

    def __init__(self, time: float, pixels: NDArray[np.uint8]) -> None:
        self.time, self.pixels = time, pixels.astype(np.float32)
        self.brightest: Pixels = np.maximum(np.maximum(self.pixels[..., 0], self.pixels[..., 1]), self.pixels[..., 2])
        self.mean = float(self.pixels.mean())
        self.lit = self.brightest.max(axis=1) > _BLACK, self.brightest.max(axis=0) > _BLACK

    @cached_property
    def histogram(self) -> NDArray[np.float64]:
        """For each colour, the share of pixels up to each of 32 levels."""
        levels = self.pixels.astype(np.uint8).reshape(-1, 3) // 8 + np.array([0, 32, 64], np.uint8)
        return np.cumsum(np.bincount(levels.ravel(), minlength=96).reshape(3, 32) / len(levels), 1, np.float64)


class CutScores:
    """Is given a file's frames in order, and holds only those of the last moment."""

    def __init__(self) -> None:
        self._recent = deque[Glimpse]()
        self._pictures, self._colours = array("f"), array("f")  # differences from the frame before

    def add(self, frame: Glimpse) -> None:
        recent = self._recent
        picture, colour = _differences(recent[-1], frame) if recent else (0.0, 0.0)
        self._pictures.append(picture)
        self._colours.append(colour)
        recent.append(frame)
        while len(recent) > 4 and frame.time - recent[1].time > _FLASH_SECONDS:
            recent.popleft()
        self._forgive_a_flash()

    def _forgive_a_flash(self) -> None:
        """If the newest frame is like one a moment ago, and those between were only lit up, there was no cut."""
        *earlier, now = self._recent
        peak, dimmest = 0.0, 255.0
        for gap in range(1, len(earlier)):
            before, first = earlier[-gap - 1], earlier[-gap]
            peak, dimmest, light = max(peak, first.mean), min(dimmest, first.mean), max(before.mean, now.mean)
            is_sudden = min(first.mean - before.mean, peak - light) > _FLASH_LIGHT
            is_over = dimmest > light and abs(now.mean - before.mean) < (peak - light) / 2
            if is_sudden and is_over and _is_lit_up(before, first) and _show_one_scene(before, now):
                for back in range(1, gap + 2):
                    self._pictures[-back] = self._colours[-back] = 0

    def finish(self, fps: float) -> NDArray[np.float32]:
        reach = min(max(3, round(fps / 8)), 30)  # enough for footage whose frames are each shown several times
        pictures, colours = (
            _standing_out(np.array(each, np.float32), reach) for each in (self._pictures, self._colours)
        )
        return np.maximum(pictures, colours)


def _standing_out(values: NDArray[np.float32], reach: int) -> NDArray[np.float32]:
    """Takes off the second largest of the neighbours, since the largest may be another cut."""
    neighbours = np.delete(sliding_window_view(np.pad(values, reach), 2 * reach + 1), reach, axis=1)
    return np.maximum(values - 1.5 * np.partition(neighbours, -2, axis=1)[:, -2], 0)


def _differences(before: Glimpse, after: Glimpse) -> tuple[float, float]:
    """How unlike two frames are, as pictures and in their colours. Bars that both have are left out."""
    rows, columns = (np.flatnonzero(one | other) for one, other in zip(before.lit, after.lit, strict=True))
    if not len(rows):
        return 0, 0
    inside = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    one, other = before.pixels[inside], after.pixels[inside]
    if (change := float(np.abs(one - other).mean())) < _SLIGHT * _LEAST_CONTRAST:
        return 0, 0
    contrast = (_contrast(one) + _contrast(other)) / 2 + _LEAST_CONTRAST
    if (picture := change / contrast) < _SLIGHT:
        return picture, 0
    colour = float(np.abs(before.histogram - after.histogram).mean()) * 255 / contrast * before.pixels.size / one.size
    moved = _overlap(one, other)
    picture = min(picture, float(np.abs(moved[0] - moved[1]).mean()) / contrast)
    relit = _apart_from_exposure(*moved)
    # The same picture in another light has other colours too.
    return min(picture, relit), min(colour, relit)


def _is_lit_up(before: Glimpse, after: Glimpse) -> bool:
    """Tells a flash from a brief shot of something brighter."""
    is_blown = after.mean > _BLOWN or _contrast(after.pixels) < _LEAST_CONTRAST
    return is_blown or _apart_from_exposure(*_overlap(before.pixels, after.pixels)) < _UNRELATED


def _show_one_scene(before: Glimpse, after: Glimpse) -> bool:
    picture, colour = _differences(before, after)
    return picture < _SAME_PICTURE or colour < _SAME_COLOURS


def _contrast(pixels: Pixels) -> float:
    return float(np.abs(pixels - pixels.mean()).mean())


def _apart_from_exposure(one: Pixels, other: Pixels) -> float:
    contrasts = _contrast(one), _contrast(other)
    if min(contrasts) < 2:  # a flat frame is any picture at no exposure
        return np.inf
    return float(np.abs((one - one.mean()) / contrasts[0] - (other - other.mean()) / contrasts[1]).mean())


def _overlap(one: Pixels, other: Pixels) -> tuple[Pixels, Pixels]:
    """Finds by phase correlation how far the camera has moved, and gives the part that both frames show."""
    size = one.shape[:2]
    cross = np.fft.rfft2(one[..., 1]) * np.fft.rfft2(other[..., 1]).conj()
    peak = np.unravel_index(np.fft.irfft2(cross / (np.abs(cross) + 1e-3), size).argmax(), size)
    down, across = ((int(at) + side // 2) % side - side // 2 for at, side in zip(peak, size, strict=True))

    def part(pixels: Pixels, top: int, left: int) -> Pixels:
        return pixels[max(top, 0) : size[0] + min(top, 0), max(left, 0) : size[1] + min(left, 0)]

    return part(one, down, across), part(other, -down, -across)
