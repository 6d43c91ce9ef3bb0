"""Video files whose content a test knows exactly."""

import zlib
from fractions import Fraction

import av
import numpy as np


def noise(seed, frames=5, width=48, height=32):
    random = np.random.default_rng(zlib.crc32(str(seed).encode()))
    return random.integers(0, 256, (frames, height, width, 3), np.uint8)


def numbered(frames, width=32, height=32):
    """Every pixel of frame i has the value i."""
    return np.broadcast_to(np.arange(frames, dtype=np.uint8)[:, None, None, None], (frames, height, width, 3))


def write_clip(path, frames, fps=24, *, times_ms=None, yuv=None, prepare=None, options=None):
    """Lossless RGB, unless `yuv` gives the settings of a conversion to ordinary 4:2:0."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264" if yuv is not None else "libx264rgb", rate=fps)
        stream.options = {"qp": "0", "preset": "ultrafast"} if yuv is None else {"qp": "4", "bf": "2"}
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuv420p" if yuv is not None else "rgb24"
        if times_ms:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            if yuv is not None:
                frame = frame.reformat(format="yuv420p", **{"dst_color_range": "MPEG"} | yuv)
            if times_ms:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_clip_with_sound(
    path, frames, sound, rate, fps=24, time_of=lambda seconds: seconds, codec="pcm_f32le", picture_starts=0
):
    """`sound` is float32 [channels, samples], and `time_of` says when each piece of it is played."""
    layout = "mono" if len(sound) == 1 else "stereo"
    with av.open(path, "w") as container:
        if path.suffix == ".avi":  # as such files usually are, with B-frames
            video = container.add_stream("mpeg4", rate=fps, pix_fmt="yuv420p", options={"bf": "2"})
        else:
            video = container.add_stream("libx264rgb", rate=fps, pix_fmt="rgb24", options={"qp": "0"})
        video.height, video.width = frames[0].shape[:2]
        audio = container.add_stream(codec, rate=rate, layout=layout)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = round(picture_starts * fps) + index, Fraction(1, fps)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        for first in range(0, sound.shape[1], 1024):
            piece = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound[:, first : first + 1024]), "fltp", layout)
            piece.rate, piece.time_base, piece.pts = rate, Fraction(1, rate), round(time_of(first / rate) * rate)
            container.mux(audio.encode(piece))
        container.mux(audio.encode())
    return path


def damage_sound(path, packets=slice(None)):
    """Overwrites these packets of an MP4's audio track, and nothing else."""
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux(audio=0) if packet.size][packets]
    data = bytearray(path.read_bytes())
    for start, size in places:
        data[start : start + size] = b"\x7f" * size
    path.write_bytes(data)
    return path
