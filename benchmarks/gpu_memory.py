"""Each encoder's peak GPU memory, at its real width and depth and its recipe's default input size.

The estimates come from a pretend GPU. Where there is a real one, the same work is measured on it too.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks import fake_cuda, real_sizes
from benchmarks.measuring import ON_GPU
from latentprep.encoders.parts.memory import free_memory, release_memory
from latentprep.encoders.spec import EncoderSpec, SoundInput
from latentprep.recipes import RECIPES
from latentprep.schema.errors import LatentprepError
from latentprep.schema.tensors import DTYPES

# Of a GPU's memory, for CUDA itself and for cuDNN's workspace, neither of which an estimate counts.
OVERHEAD = 1e9
# Each encoder is measured once, for the first of these that has it. LTX-2's VAE is measured at a larger size too.
_SHAPES = [*real_sizes.SHAPES.items(), ("ltx-2", (121, 704, 1280))]
# They fill any encoder's pass, since a character is a token here. Qwen takes two at once, and the others cut them off.
LONG_TEXTS = ["~" * 960] * 32


def peaks() -> None:
    if not fake_cuda.IS_POSSIBLE:
        print("peaks was not run: it needs a CUDA build of PyTorch, though no GPU.")
        return
    whole = torch.cuda.mem_get_info()[0] if ON_GPU else 80e9 - OVERHEAD
    small = min(whole, 12e9 - OVERHEAD)
    print(f"Peak GB of tensors on the GPU, weights included: estimated{' / measured' if ON_GPU else ''}")
    titles = [f"{whole / 1e9:.0f} GB free", f"{small / 1e9:.0f} GB free", "least", "check", "check, least"]
    print(_line("", [*titles, "least_memory"]), flush=True)
    measured: list[EncoderSpec] = []
    for recipe, shape in _SHAPES:
        specs = [spec for spec in RECIPES[recipe].encoders if spec.precision and spec not in measured]
        measured += specs
        with TemporaryDirectory() as folder:
            checkpoint = real_sizes.write(recipe, Path(folder))
            for spec in specs or [RECIPES[recipe].encoder("vae")]:
                ours, check = partial(_ours, spec, checkpoint, _inputs(spec, shape)), partial(_check, spec, checkpoint)
                cases = [(ours, whole, False), (ours, small, False), (ours, small, True)]
                cases += [(check, small, False), (check, small, True)]
                gpus = [_pretend, _real] if ON_GPU else [_pretend]
                cells = [" / ".join(_peak(gpu, *case) for gpu in gpus) for case in cases]
                name = f"{recipe} {spec.name}{'' if specs else f' at {shape[2]}x{shape[1]}'}"
                print(_line(name, [*cells, f"{spec.least_memory / 1e9:.1f}"]), flush=True)


def _inputs(spec: EncoderSpec, shape: tuple[int, int, int]) -> list[Any]:
    if isinstance(spec.reads, SoundInput):
        return [np.zeros((spec.reads.channels, spec.reads.rate * shape[0] // 24), np.float32)]
    if not spec.reads_files:
        return LONG_TEXTS
    frames = 1 if spec.reads.first_only else shape[0]
    return [np.zeros((frames, *shape[1:], 3), np.uint8)] * (16 if frames == 1 else 1)


def _ours(spec: EncoderSpec, checkpoint: Path, inputs: list[Any]) -> tuple[Any, list[Any]]:
    return spec.load(checkpoint, DTYPES[spec.precision], fake_cuda.CUDA, spec.tf32), inputs


def _check(spec: EncoderSpec, checkpoint: Path) -> tuple[Any, list[Any]]:
    """The reference, as the check before an encoder's first work runs it."""
    dtype = torch.float32 if spec.reference.in_float32 else DTYPES[spec.precision]
    inputs = resolve_name(spec.reference.inputs)(False, fake_cuda.CUDA)
    return spec.load_reference(checkpoint, dtype, fake_cuda.CUDA), inputs


def _peak(gpu: Any, load: Callable[[], tuple[Any, list[Any]]], free: float, least: bool) -> str:
    """If `least`, the encoder first takes every step that it has to use less."""
    release_memory()
    with gpu(free) as peak_since_last_asked:
        try:
            running, inputs = load()
            if least:
                while running.back_off():
                    pass
                peak_since_last_asked()
            with fake_cuda.until_values_are_needed():
                next(running(inputs))  # later passes are no larger
        except LatentprepError:
            return "no fit"
        return f"{peak_since_last_asked() / 1e9:.1f}"


@contextmanager
def _pretend(free: float) -> Iterator[Callable[[], int]]:
    def peak() -> int:
        found, gpu.peak = gpu.peak, gpu.used
        return found

    with fake_cuda.fake_gpu(free) as gpu:
        yield peak


@contextmanager
def _real(free: float) -> Iterator[Callable[[], int]]:
    def peak() -> int:
        found = torch.cuda.max_memory_allocated() - ballast.nbytes
        torch.cuda.reset_peak_memory_stats()
        return found

    ballast = torch.empty(max(0, int(free_memory(fake_cuda.CUDA) - free)), dtype=torch.uint8, device=fake_cuda.CUDA)
    peak()
    yield peak


def _line(name: str, cells: list[str]) -> str:
    return f"  {name:<29}" + "".join(f"{cell:>15}" for cell in cells)
