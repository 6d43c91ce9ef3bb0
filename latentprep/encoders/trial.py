"""One of our encoders beside the model's reference code, on the same checkpoint and device."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from latentprep.encoders.parts.memory import free_memory, release_memory
from latentprep.encoders.running import Encoder, Running
from latentprep.encoders.spec import EncoderSpec
from latentprep.schema.columns import Dtype
from latentprep.schema.tensors import DTYPES

# Relative errors. Rounding gives about a tenth of each, and a wrong layer or an overflow far more.
BOUNDS: dict[Dtype, float] = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
# TF32 has float16's mantissa.
TF32_BOUND = BOUNDS["float16"]
_LARGE_GPU = 22e9  # free bytes
_CAPTIONS = [
    'A neon sign reads "OPEN" above a wet street at night, and a tram passes from left to right.',
    "\n一只兔子在草地上伸懒腰, 字幕写着“早上好”。",
    "",
    "The camera follows a cyclist through a market, past stalls of fruit and cloth. " * 12,
]


class Trial:
    """Inputs, and what the reference makes of them. Make it before loading ours: both may not fit on the device.

    `tf32` is how ours will compute. The reference never uses TF32 here, since errors are measured from it.
    """

    def __init__(
        self, spec: EncoderSpec, folder: Path, precision: Dtype, device: torch.device, long: bool, tf32: bool
    ) -> None:
        assert spec.reference, "every encoder with weights has one"
        self._spec, self.where, self._computed_in = spec, device_name(device), "TF32" if tf32 else precision
        self.inputs: Sequence[Any] = resolve_name(spec.reference.inputs)(long, device)
        self.bound = TF32_BOUND if tf32 else spec.reference.bounds.get(precision, BOUNDS[precision])
        self.exact_precision: Dtype = "float32" if spec.reference.in_float32 else precision
        self._expected = self._tensors(spec.load_reference(folder, DTYPES[self.exact_precision], device))
        release_memory()

    def error(self, encoder: Encoder) -> float:
        return max(map(relative_error, self._tensors(encoder), self._expected))

    def seconds(self, encoder: Encoder) -> float:
        start = time.perf_counter()
        outputs(encoder, self.inputs)
        return time.perf_counter() - start

    def _tensors(self, encoder: Encoder) -> list[torch.Tensor]:
        return [tensor for result in outputs(encoder, self.inputs) for tensor in self._spec.tensors(result)]

    def mismatch(self, error: float) -> str | None:
        """Says what is wrong and what to try, if an error is over the bound."""
        if error <= self.bound:
            return None
        name, computed_in = self._spec.name, self._computed_in
        found = (
            f"is off by {error:.1e}, over {self.bound:g}"
            if error < math.inf
            else "gives NaN, infinity or a wrong shape"
        )
        advice = "Check the checkpoint." if computed_in == "float32" else f"Try `precision: {{{name}: float32}}`."
        return f"Against the reference code, {name} in {computed_in} on {self.where} {found}. {advice}"


def outputs(encoder: Encoder, inputs: Sequence[Any]) -> list[torch.Tensor]:
    found = dict(encoder(inputs))
    return [found[position] for position in range(len(inputs))]


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The error is infinite for a wrong shape, NaN or infinity."""
    if found.shape != expected.shape:
        return math.inf
    error = float((found.double() - expected.double()).norm() / expected.double().norm())
    return error if math.isfinite(error) else math.inf


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()})"


def stop_compiling(running: Running) -> bool:
    """Puts an encoder on its uncompiled path. Gives False if it was not compiled."""
    fuser = getattr(running.encoder, "fuse", None)
    if fuser is None or not fuser.enabled:
        return False
    fuser.enabled = False
    return True


def trial_captions(long: bool, device: torch.device) -> list[str]:
    return _CAPTIONS if long else _CAPTIONS[:2]


def trial_clips(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    """The long one is as large as diffusers' float32 can take in the GPU's memory, or in a minute on a CPU."""
    on_gpu = (640, 352) if free_memory(device) >= _LARGE_GPU else (256, 144)
    width, height = (64, 48) if not long else on_gpu if device.type == "cuda" else (128, 96)
    return [trial_clip(width, height, 21)]


def trial_clip(width: int, height: int, num_frames: int) -> NDArray[np.uint8]:
    """Moving colour with grain, beside full-contrast noise, and cuts to white and black: what overflows float16."""
    draw = np.random.default_rng(0)
    time, row, column = (axis[..., None].astype(np.float32) for axis in np.ogrid[:num_frames, :height, :width])
    waves = np.sin((column + 3 * time) / np.array([11, 23, 47], np.float32)) * np.cos(
        (row - time) / np.array([31, 13, 7], np.float32)
    )
    clip: NDArray[np.uint8] = (120 + 120 * waves).astype(np.uint8) + draw.integers(0, 16, waves.shape, np.uint8)
    clip[:, :, : width // 4] = 255 * draw.integers(0, 2, (num_frames, height, width // 4, 3), np.uint8)
    clip[6::16], clip[7::16] = 255, 0
    return clip


def trial_images(long: bool, device: torch.device) -> list[NDArray[np.uint8]]:
    on_gpu = (1024, 1024) if free_memory(device) >= _LARGE_GPU else (512, 512)
    width, height = (64, 48) if not long else on_gpu if device.type == "cuda" else (256, 192)
    return [trial_clip(width, height, 1)]
