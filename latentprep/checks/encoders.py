"""One of our encoders beside the model's reference code, on the same checkpoint and device."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from latentprep.columns import Dtype
from latentprep.recipes.memory import release_memory
from latentprep.recipes.running import Running
from latentprep.recipes.spec import Encoder, EncoderSpec
from latentprep.tensors import DTYPES

# Relative errors. Rounding gives about a tenth of each, and a wrong layer or an overflow far more.
BOUNDS: dict[Dtype, float] = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
# TF32 has float16's mantissa.
TF32_BOUND = BOUNDS["float16"]


class Trial:
    """Inputs, and what the reference makes of them. Make it before loading ours: both may not fit on the device.

    `tf32` is how ours will compute. The reference never uses TF32 here, since errors are measured from it.
    """

    def __init__(
        self, spec: EncoderSpec, folder: Path, precision: Dtype, device: torch.device, long: bool, tf32: bool
    ) -> None:
        assert spec.reference, "every encoder with weights has one"
        self.inputs: Sequence[Any] = resolve_name(spec.reference.inputs)(long, device)
        self.bound = TF32_BOUND if tf32 else spec.reference.bounds.get(precision, BOUNDS[precision])
        self.exact_precision: Dtype = "float32" if spec.reference.in_float32 else precision
        self._expected = outputs(spec.load_reference(folder, DTYPES[self.exact_precision], device), self.inputs)
        release_memory()

    def error(self, encoder: Encoder) -> float:
        return max(map(relative_error, outputs(encoder, self.inputs), self._expected))

    def seconds(self, encoder: Encoder) -> float:
        start = time.perf_counter()
        outputs(encoder, self.inputs)
        return time.perf_counter() - start


def outputs(encoder: Encoder, inputs: Sequence[Any]) -> list[torch.Tensor]:
    found = dict(encoder(inputs))
    return [found[position] for position in range(len(inputs))]


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Infinite for a wrong shape, NaN or infinity."""
    if found.shape != expected.shape:
        return math.inf
    error = float((found.double() - expected.double()).norm() / expected.double().norm())
    return error if math.isfinite(error) else math.inf


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()})"


def stop_compiling(running: Running) -> bool:
    """Put an encoder on its portable path. False if it has no other."""
    fuser = getattr(running.encoder, "fuse", None)
    if fuser is None or not fuser.enabled:
        return False
    fuser.enabled = False
    return True
