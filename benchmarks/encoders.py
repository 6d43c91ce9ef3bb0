"""The encoders beside their peers, with random weights of the real width, on a GPU if there is one.

    python -m benchmarks.encoders [vae] [memory] [qwen] [run] [wan] [image] [peaks] [--captions FILE] [--rounds N]

It needs no network. Everything runs in one process, with the same precision and threads.
"""

import argparse
import gc
import random
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import torch

from benchmarks import checkpoints
from benchmarks.measuring import DEVICE, ON_GPU
from latentprep.encoders.trial import device_name

HUNYUAN_VIDEO = {"vae": "vae:speed", "memory": "vae:memory", "qwen": "qwen:speed", "run": "whole_run:busy"}
PARTS = HUNYUAN_VIDEO | {"wan": "wan:speed", "image": "image_vae:speed", "peaks": "gpu_memory:peaks"}


def made_up_captions() -> list[str]:
    """As many and as long as FastVideo's crush_smol prompts."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 8))) for _ in range(300)]
    return [" ".join(draw.choices(words, k=draw.randint(20, 68))) + "." for _ in range(47)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--captions", type=Path, help="one on each line")
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    captions = given.captions.read_text().strip().splitlines() if given.captions else made_up_captions()

    print(f"{device_name(DEVICE)}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}", flush=True)
    with TemporaryDirectory() as folder:
        if HUNYUAN_VIDEO.keys() & given.parts:
            checkpoints.write(Path(folder), 28 if ON_GPU else 5, captions)
        for part in given.parts:
            try:
                benchmark = resolve_name(f"benchmarks.{PARTS[part]}")
            except ModuleNotFoundError as error:
                print(f"{part} was not run: {error}")
                continue
            if part in ("qwen", "wan"):
                benchmark = partial(benchmark, captions=captions if ON_GPU else captions[:8])
            benchmark(Path(folder), given.rounds)
            gc.collect()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
