"""The sound that plays during a window of a video."""

from itertools import chain
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from latentprep.media.container import ffmpeg_errors, no_frames, open_video
from latentprep.media.stills import is_still
from latentprep.media.windows import SoundWindow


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
        frames = container.decode(audio=0) if container.streams.audio else ()
        resampler = av.AudioResampler("fltp", "mono" if window.channels == 1 else "stereo", window.rate)
        # Only the first piece is placed by its timestamp, since some containers round those to milliseconds.
        place: int | None = None
        for piece in chain.from_iterable(map(resampler.resample, chain(frames, [None]))):
            place = round(((piece.time or 0) - start) * window.rate) if place is None else place
            if place >= window.length:
                break
            inside = piece.to_ndarray()[:, max(-place, 0) : window.length - place]
            sound[:, max(place, 0) : max(place, 0) + inside.shape[1]] = inside
            place += piece.samples
    return sound
