"""Decodes a whole file once, and measures in each frame what curation goes by."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from latentprep.media.animation import Animation
from latentprep.media.container import Display, ffmpeg_errors
from latentprep.media.cuts import CutScores, Glimpse
from latentprep.media.filters import cropped
from latentprep.media.image_files import kind_of
from latentprep.media.picture import over_white
from latentprep.media.player import Player
from latentprep.media.signals import DRIFT_SECONDS, Signals
from latentprep.media.stills import as_shown, load_still

_WIDTH, _HEIGHT = 64, 36  # of every glimpse, whatever the frame's shape
_SPOTS = 4  # pixels of a glimpse that must change for it to have moved
_BORDERS_APART = 0.25  # seconds
_BAR_LEVEL = 24  # of 255

Bytes = NDArray[np.uint8]


class _Frame(NamedTuple):
    time: float
    small: Bytes  # RGB
    grey: Callable[[], Bytes]  # upright and at its full size, so that a bar is found to the pixel


def watch(path: Path) -> Signals:
    scores, earlier = CutScores(), deque[Glimpse]()
    times, measures = array("d"), array("f")
    border_times, borders, due = array("d"), array("f"), 0.0
    with ffmpeg_errors():
        for frame in _frames_of(path):
            glimpse = Glimpse(max(frame.time, times[-1] if times else 0), frame.small)
            scores.add(glimpse)
            while len(earlier) > 1 and earlier[1].time <= glimpse.time - DRIFT_SECONDS:
                earlier.popleft()
            step, drift = (_moved(earlier[at], glimpse) if earlier else 0 for at in (-1, 0))
            earlier.append(glimpse)
            times.append(glimpse.time)
            measures.extend([_brightest(glimpse.brightest, glimpse.brightest.size // 50), step, drift])
            if glimpse.time >= due:
                due = glimpse.time + _BORDERS_APART
                if found := _borders(frame.grey()):
                    border_times.append(glimpse.time)
                    borders.extend(found)
    cut = scores.finish(len(times) / times[-1] if times[-1] else 0).astype(np.float16)
    light, steps, drifts = (np.array(measures).reshape(-1, 3).T / 255).astype(np.float16)
    sides = np.array(borders, np.float32).reshape(-1, 4, 2)
    return Signals(np.array(times), cut, light, steps, drifts, np.array(border_times), sides[..., 0], sides[..., 1] > 0)


def _brightest(values: NDArray[np.float32], rank: int) -> float:
    return float(np.partition(values.ravel(), -rank)[-rank])


def _moved(before: Glimpse, after: Glimpse) -> float:
    return _brightest(np.abs(before.pixels - after.pixels), 3 * _SPOTS)


def _borders(grey: Bytes) -> list[float]:
    """For the left, top, right and bottom: the black share, and 1 if a straight edge ends it. Black gives nothing."""
    # Each line is sampled at some 200 places.
    columns = (grey[:: max(1, len(grey) // 200)] > _BAR_LEVEL).mean(axis=0)
    rows = (grey[:, :: max(1, grey.shape[1] // 200)] > _BAR_LEVEL).mean(axis=1)
    found = []
    for lit in (columns, rows, columns[::-1], rows[::-1]):
        if not (is_picture := lit > 0.02).any():
            return []
        first = int(is_picture.argmax())
        found += [first / len(lit), float(lit[first : first + 2 + len(lit) // 200].max() > lit.max() / 2 > 0.15)]
    return found


def _frames_of(path: Path) -> Iterator[_Frame]:
    kind = kind_of(path)
    if kind == "still":
        yield _of_image(0, load_still(path)[0])
    elif kind == "animation":
        with closing(Animation(path)) as animation:
            time = 0.0
            while image := animation.frame_at(time):
                yield _of_image(time, image)
                time = animation.end
    else:
        with closing(Player(path)) as player:
            scaler = VideoReformatter()
            for time, whole in player.frames():
                picture = cropped(whole, player.display.crop)
                picture = over_white(picture, player.display) or picture
                small = _converted(scaler, picture, "rgb24", _WIDTH, _HEIGHT)
                yield _Frame(time, small, partial(_grey, picture, player.display))


def _of_image(time: float, image: Image.Image) -> _Frame:
    shown = as_shown(image)
    small = np.asarray(shown.resize((_WIDTH, _HEIGHT), Image.Resampling.BOX))
    return _Frame(time, small, lambda: np.asarray(shown.convert("L")))


def _grey(picture: av.VideoFrame, display: Display) -> Bytes:
    grey = _converted(VideoReformatter(), picture, "gray", picture.width, picture.height)
    grey = grey.T if display.transpose else grey
    return grey[:: -1 if display.flip_rows else 1, :: -1 if display.flip_columns else 1]


def _converted(scaler: VideoReformatter, picture: av.VideoFrame, layout: str, width: int, height: int) -> Bytes:
    ranges = {"src_color_range": picture.color_range, "dst_color_range": ColorRange.JPEG}
    scaled = scaler.reformat(picture, width, height, layout, interpolation=Interpolation.AREA, threads=1, **ranges)
    return scaled.to_ndarray().astype(np.uint8, copy=False)
