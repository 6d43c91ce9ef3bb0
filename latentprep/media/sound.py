"""The sound that plays during a window of a video."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from numpy.typing import NDArray

from latentprep.media.container import ffmpeg_errors, has_only_decoding_times, open_video, seconds
from latentprep.media.frames import first_frame
from latentprep.media.image_files import kind_of
from latentprep.media.resampling import resampled
from latentprep.media.timeline import index_shows_no_jump, repairs_of
from latentprep.media.windows import SoundWindow
from latentprep.schema.errors import Rejected

MAX_RATE = 768_000
_WORTH_SEEKING = 10  # seconds. It is also how far before the window a seek aims, since some containers overshoot
# Some containers round timestamps to milliseconds. So a piece follows the last, unless it is this many seconds off.
_GAP = 0.02
# Full scale is 1. A decoder that takes damage for sound gives far more than any recording has.
_LOUDEST = 16


def read_sound(path: Path, window: SoundWindow) -> NDArray[np.float32]:
    """Gives [channels, samples], resampled. Time counts from the first picture, and what has no sound is silence."""
    silence = np.zeros((window.channels, window.length), np.float32)
    if kind_of(path) != "video":
        return silence
    with ffmpeg_errors(), open_video(path) as (container, video):
        if not container.streams.audio:
            return silence
        start = _first_shown(container, video) + window.start
        repairs = None if index_shows_no_jump(video) else repairs_of(path)
        # Where the pictures' timestamps jump, the sound's do too. So a stamp may be off by any of these.
        shifts = [seconds(video, shift) for shift in sorted(repairs.distinct_shifts, key=abs)] if repairs else [0.0]
    with ffmpeg_errors(), open_video(path) as (container, _):
        track = _best_track(container)
        rate, starts = track.codec_context.sample_rate, [start - shift for shift in shifts]
        if window.start > _WORTH_SEEKING and not repairs:
            with suppress(av.FFmpegError):  # it has no index
                container.seek(int((start - _WORTH_SEEKING) * av.time_base))
        frames = _decoded(container.demux(track), starts, window.length / window.rate)
        try:
            # An MPEG stream has no header that gives the rate, and FFmpeg looks only at its first seconds.
            if not rate and (first := next(frames, None)):
                rate, frames = first.rate, chain([first], frames)
            if not 0 < rate <= MAX_RATE:
                raise _bad_sound(f"is damaged: its rate is {rate:,} Hz")
            stereo = _placed(_as_floats(frames, rate), starts, rate, math.ceil(window.length * rate / window.rate))
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            raise _bad_sound(f"is damaged ({error.strerror})") from error
    if not (np.abs(stereo) <= _LOUDEST).all():
        raise _bad_sound("is damaged: it holds NaN, or values far beyond full scale")
    sound = stereo.mean(axis=0, keepdims=True) if window.channels == 1 else stereo
    return resampled(sound, rate, window.rate, window.length)


def _first_shown(container: InputContainer, video: VideoStream) -> float:
    """When the first picture is shown. FFmpeg's guess for an AVI with B-frames is late, and its sound's is not."""
    packets = container.demux(video)
    if has_only_decoding_times(video):
        return seconds(video, next((packet.dts for packet in packets if packet.is_keyframe), 0) or 0)
    return first_frame(packets).time or 0


def _best_track(container: InputContainer) -> AudioStream:
    """Picks the track that a player would: the default one, or else the first, of those that can be decoded."""
    if not (tracks := [track for track in container.streams.audio if track.codec_context]):
        raise _bad_sound("is in a format that FFmpeg has no decoder for")
    return max(tracks, key=lambda track: bool(track.disposition & Disposition.default))


def _decoded(
    packets: "Iterable[av.Packet[AudioStream]]", starts: list[float], length: float
) -> Iterator[av.AudioFrame]:
    """Passes over damage outside the window, and in the first packet, which a cut may have left in part."""
    for number, packet in enumerate(packets):
        try:
            yield from packet.decode()
        except av.FFmpegError as error:
            if packet.pts is None or isinstance(error, MemoryError):
                raise
            begins, ends = (
                float(ticks * packet.time_base) for ticks in (packet.pts, packet.pts + (packet.duration or 0))
            )
            if number and any(start <= ends and begins < start + length for start in starts):
                raise


def _as_floats(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    """Mixes surround sound down to stereo. Mono stays, since FFmpeg would spread it at 0.7 of its level.

    A broadcast may change its channels or its rate midway.
    """
    for (channels, *_), alike in groupby(
        frames, lambda f: (f.layout.nb_channels, f.layout.name, f.format.name, f.rate)
    ):
        converter = av.AudioResampler("fltp", "mono" if channels == 1 else "stereo", rate)
        yield from chain.from_iterable(map(converter.resample, chain(alike, [None])))


def _placed(pieces: Iterable[av.AudioFrame], starts: list[float], rate: int, length: int) -> NDArray[np.float32]:
    """Lays pieces out in [2, length] by their stamps, each from whichever of `starts` best continues the last piece."""
    sound = np.zeros((2, length), np.float32)
    place: int | None = None
    for piece in pieces:
        stamped = [round(((piece.time or 0) - start) * rate) for start in starts]
        if place is None:
            place = stamped[0]
        elif piece.time is not None:
            offset = min((each - place for each in stamped), key=abs)
            place += offset if abs(offset) > _GAP * rate else 0
        if place >= length:
            break
        inside = piece.to_ndarray()[:, max(-place, 0) : length - place]
        sound[:, max(place, 0) : max(place, 0) + inside.shape[1]] = inside
        place += piece.samples
    return sound


def _bad_sound(what: str) -> Rejected:
    return Rejected("bad_sound", f"Its audio track {what}. Export the clip again, or remove the track to get silence.")
