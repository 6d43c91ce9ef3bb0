"""How many cores keep an H100 busy: the processor time to decode an input, over the time that the GPU would take.

The first is measured here. The second is an estimate: the arithmetic of the recipe's VAE, counted on a pretend GPU, at
half of the card's dense peak rate. A slower encoder needs fewer cores.
"""

import math
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks import fake_cuda, real_sizes
from benchmarks.footage import write_1080p
from latentprep import read_clip
from latentprep.encoders.trial import outputs
from latentprep.recipes import RECIPES
from latentprep.schema.tensors import DTYPES

# Half of NVIDIA's figures for the H100 SXM, in FLOP a second.
_RATES = {"TF32": 495e12 / 2, "16 bits": 989e12 / 2}


def cores() -> None:
    if not fake_cuda.IS_POSSIBLE:
        print("cores was not run: it needs a CUDA build of PyTorch, though no GPU.")
        return
    print("From 1080p H.264 at 24 fps, or a 1080p JPEG. One more core drives the GPU and stores its results.")
    with TemporaryDirectory() as name:
        video, still = write_1080p(Path(name, "clip.mp4"), 128), Path(name, "still.jpg")
        Image.fromarray(read_clip(video, width=1920, height=1080, num_frames=1, fps=24)[0]).save(still, quality=92)
        for recipe, (frames, height, width) in real_sizes.SHAPES.items():
            spec, source = RECIPES[recipe].encoder("vae"), video if frames > 1 else still
            window = {
                "width": width,
                "height": height,
                "num_frames": frames,
                "fps": getattr(RECIPES[recipe], "fps", 24),
            }
            decoding = min(_processor_seconds(source, window) for _ in range(3))
            checkpoint = real_sizes.write(recipe, Path(name, recipe))
            with fake_cuda.fake_gpu() as gpu:
                running = spec.load(checkpoint, DTYPES[spec.precision], fake_cuda.CUDA, spec.tf32)
                outputs(running, [np.zeros((frames, height, width, 3), np.uint8)])
            encoding = gpu.flop / _RATES["TF32" if spec.tf32 else "16 bits"]
            print(
                f"  {recipe:<22} {f'{width}x{height}x{frames}':<13} decoding {decoding:.3f} s, {gpu.flop / 1e12:5.1f} "
                f"TFLOP in {encoding:.3f} s: {1 + math.ceil(decoding / encoding)} cores; it asks for {spec.cores}",
                flush=True,
            )


def _processor_seconds(source: Path, window: dict[str, int]) -> float:
    start = time.process_time()
    read_clip(source, **window)
    return time.process_time() - start
