"""Made-up footage."""

from pathlib import Path

import av
import numpy as np


def write_1080p(path: Path, frames: int) -> Path:
    """H.264 at 12 Mbit/s: a pan over blocks of colour with grain."""
    draw = np.random.default_rng(0)
    picture = draw.integers(0, 232, (27, 48, 3), np.uint8).repeat(40, axis=0).repeat(40, axis=1)
    picture += draw.integers(0, 24, picture.shape, np.uint8)
    with av.open(path, "w") as target:
        stream = target.add_stream("libx264", rate=24, options={"preset": "veryfast", "b": "12M"})
        stream.width, stream.height = 1920, 1080
        for index in range(frames):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, 3 * index, axis=1), format="rgb24")))
        target.mux(stream.encode())
    return path
