"""A sample's frames, exactly as the VAE is given them."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentprep.media.animation import Animation
from latentprep.media.container import ffmpeg_errors
from latentprep.media.image_files import kind_of
from latentprep.media.picture import Fitter
from latentprep.media.player import Player
from latentprep.media.stills import fitted, read_still
from latentprep.media.windows import Window, sample_time, too_short
from latentprep.schema.errors import Rejected, SettingsError


def read_clip(
    path: str | os.PathLike[str], *, width: int, height: int, num_frames: int, fps: float, start: float = 0.0
) -> NDArray[np.uint8]:
    """`num_frames` at `fps` from `start` seconds on, upright, scaled to cover and centre-cropped: RGB [T, H, W, 3].

    Raises a LatentprepError if the file is unreadable or too short. No frame is ever repeated to make up the length.
    """
    if min(width, height, num_frames, fps) <= 0 or start < 0:
        raise SettingsError("width, height, num_frames and fps must be positive, and start must not be negative.")
    if not Path(path).is_file():
        raise SettingsError(f"{path} is not a file.")
    with closing(Reader(Path(path))) as reader:
        pictures = reader.read(Window(start, num_frames, fps, width, height))
        return np.fromiter(pictures, np.dtype((np.uint8, (height, width, 3))), num_frames)


class Reader:
    """Windows of one file. Those that follow each other take one pass."""

    def __init__(self, path: Path) -> None:
        self._path, self._opened = path, ExitStack()
        self._player: Player | Animation | None = None

    def close(self) -> None:
        self._player = None
        self._opened.close()

    def read(self, window: Window) -> Iterator[NDArray[np.uint8]]:
        kind = None if self._player else kind_of(self._path)
        if kind == "still":
            if window.num_frames > 1:
                raise Rejected("too_short", f"It is a still image, not {window.num_frames} frames.")
            yield read_still(self._path, window.width, window.height, window.fit, window.crop)
            return
        try:
            with ffmpeg_errors():
                if self._player is None:
                    player = Animation(self._path) if kind == "animation" else Player(self._path)
                    self._player = self._opened.enter_context(closing(player))
                yield from _play(self._player, window)
        except Rejected:
            self.close()  # the next window starts afresh, and may lie past the damage
            raise


def _play(player: Player | Animation, window: Window) -> Iterator[NDArray[np.uint8]]:
    fit: Callable[[Any], NDArray[np.uint8]] = (
        Fitter(player.display, window.width, window.height, window.crop)
        if isinstance(player, Player)
        else partial(fitted, width=window.width, height=window.height, crop=window.crop)
    )
    last = None
    for index in range(window.num_frames):
        frame = player.frame_at(window.start + sample_time(index, window.fps))
        if frame is None:
            raise too_short(window.num_frames, window.fps, player.end - window.start, player.rate)
        if frame is not last:
            picture, last = fit(frame), frame
        yield picture
