"""The sound that plays during a window of a video."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from latentprep.media.container import ffmpeg_errors, open_video, seconds
from latentprep.media.frames import first_frame
from latentprep.media.image_files import kind_of
from latentprep.media.timeline import index_shows_no_jump, repairs_of
from latentprep.media.windows import SoundWindow

_WORTH_SEEKING = 10  # seconds. It is also how far before the window a seek aims, since some containers overshoot
# Some containers round timestamps to milliseconds. So a piece follows the last, unless it is this many seconds off.
_GAP = 0.02


def read_sound(path: Path, window: SoundWindow) -> NDArray[np.float32]:
    """Gives [channels, samples], resampled. Time counts from the first picture, and what has no sound is silence."""
    sound = np.zeros((window.channels, window.length), np.float32)
    if kind_of(path) != "video":
        return sound
    with ffmpeg_errors(), open_video(path) as (container, video):
        start = (first_frame(container.demux(video)).time or 0) + window.start
        repairs = None if index_shows_no_jump(video) else repairs_of(path)
    with ffmpeg_errors(), open_video(path) as (container, video):
        if not container.streams.audio:
            return sound
        # Where the pictures' timestamps jump, the sound's do too. Each piece takes the shift that best continues it.
        shifts = [round(seconds(video, shift) * window.rate) for shift in repairs.distinct_shifts] if repairs else [0]
        if window.start > _WORTH_SEEKING and not repairs:
            with suppress(av.FFmpegError):  # it has no index
                container.seek(int((start - _WORTH_SEEKING) * av.time_base))
        resampler = av.AudioResampler("fltp", "mono" if window.channels == 1 else "stereo", window.rate)
        place: int | None = None
        for piece in chain.from_iterable(map(resampler.resample, chain(container.decode(audio=0), [None]))):
            stamped = round(((piece.time or 0) - start) * window.rate)
            if place is None:
                place = stamped
            elif piece.time is not None:
                _, offset = min((abs(stamped + shift - place), stamped + shift - place) for shift in shifts)
                place += offset if abs(offset) > _GAP * window.rate else 0
            if place >= window.length:
                break
            inside = piece.to_ndarray()[:, max(-place, 0) : window.length - place]
            sound[:, max(place, 0) : max(place, 0) + inside.shape[1]] = inside
            place += piece.samples
    return sound
