"""The sound that plays during a window of a video."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from latentprep.media.container import ffmpeg_errors, no_frames, open_video
from latentprep.media.stills import is_still
from latentprep.media.windows import SoundWindow

_WORTH_SEEKING = 10  # seconds. It is also how far before the window a seek aims, since some containers overshoot
# Some containers round timestamps to milliseconds. So a piece follows the last, unless it is this many seconds off.
_GAP = 0.02


def read_sound(path: Path, window: SoundWindow) -> NDArray[np.float32]:
    """Gives [channels, samples], resampled. Time counts from the first picture, and what has no sound is silence."""
    sound = np.zeros((window.channels, window.length), np.float32)
    if is_still(path):
        return sound
    with ffmpeg_errors(), open_video(path) as (container, video):
        if (first := next(container.decode(video), None)) is None:
            raise no_frames()
        start = (first.time or 0) + window.start
    with ffmpeg_errors(), open_video(path) as (container, _):
        if not container.streams.audio:
            return sound
        if window.start > _WORTH_SEEKING:
            with suppress(av.FFmpegError):  # it has no index
                container.seek(int((start - _WORTH_SEEKING) * av.time_base))
        resampler = av.AudioResampler("fltp", "mono" if window.channels == 1 else "stereo", window.rate)
        place: int | None = None
        for piece in chain.from_iterable(map(resampler.resample, chain(container.decode(audio=0), [None]))):
            stamped = round(((piece.time or 0) - start) * window.rate)
            if place is None or (piece.time is not None and abs(stamped - place) > _GAP * window.rate):
                place = stamped
            if place >= window.length:
                break
            inside = piece.to_ndarray()[:, max(-place, 0) : window.length - place]
            sound[:, max(place, 0) : max(place, 0) + inside.shape[1]] = inside
            place += piece.samples
    return sound
