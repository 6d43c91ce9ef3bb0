"""A real run on 1080p sources, beside the encoder alone."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import real_sizes
from benchmarks.footage import write_1080p
from benchmarks.measuring import DEVICE, ON_GPU, in_turns
from latentprep.encoders.hunyuan_video_vae.streaming import StreamingVae
from latentprep.encoders.trial import outputs, trial_clip
from latentprep.executors import in_process
from latentprep.pipeline.artifacts import Request

CLIPS, WIDTH, HEIGHT, FRAMES = (48, 848, 480, 121) if ON_GPU else (6, 96, 64, 9)
DTYPE = torch.float16 if ON_GPU else torch.float32


def busy() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        _write_sources(folder / "clips")
        checkpoint = real_sizes.write("hunyuan-video-1.5-i2v", folder / "model", ("vae", "text_encoder"), cut=3)
        settings = {"name": "bench", "source": "clips", "output": "out", "checkpoint": str(checkpoint)}
        video = {"sizes": [f"{WIDTH}x{HEIGHT}"], "frames": [FRAMES]}
        (folder / "d.yaml").write_text(
            json.dumps(settings | {"video": video, "precision": "auto" if ON_GPU else "float32"})
        )
        report = in_process.build(folder / "d.yaml", Request())
        encoder = StreamingVae(checkpoint, DTYPE, DEVICE)
    assert report.encoded["vae"] == CLIPS, report.error
    timing = report.timing["vae"]
    alone = in_turns({"alone": partial(outputs, encoder, [trial_clip(WIDTH, HEIGHT, FRAMES)])}, 3)["alone"].seconds
    print(f"A run of {CLIPS} clips, 1920x1080 to {WIDTH}x{HEIGHT}x{FRAMES}: {timing}")
    each = timing.elapsed / CLIPS
    print(f"  {each:.2f} s a clip, and the encoder alone {alone:.2f} s: {alone / each:.0%}")


def _write_sources(folder: Path) -> None:
    """A different ending makes each file a different clip, and is ignored by players."""
    folder.mkdir()
    content = write_1080p(folder / "0.mp4", FRAMES).read_bytes()
    for index in range(CLIPS):
        (folder / f"{index}.mp4").write_bytes(content + bytes(8 * index))
        (folder / f"{index}.txt").write_text("A pattern moves.")
