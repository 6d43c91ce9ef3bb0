"""Chooses how a VAE computes: with its small pointwise functions compiled or not, and by which convolution."""

import os
import shutil
import sysconfig
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import _dynamo
from torch._inductor.utils import fresh_cache

from latentprep.encoders.parts import racing
from latentprep.encoders.parts.memory import is_out_of_memory

WORTH_COMPILING = 96  # channels in the first layer; a narrower model is a toy
_VARIANTS = 64  # of one function, past which PyTorch quietly stops compiling it


class Fuser:
    """Calls functions compiled, until the compiler fails or `enabled` is turned off."""

    def __init__(self, enabled: bool, device: torch.device) -> None:
        self.enabled, self._device = enabled, device
        self.saves_memory = False
        self.parts_won: dict[tuple[int, ...], bool] = {}  # by the case that was timed
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def convolve(self, x: torch.Tensor, channels_out: int, in_parts: racing.Way, plain: racing.Way) -> torch.Tensor:
        """Convolves `x` by several 2D convolutions, or by the plain 3D one, which needs less memory.

        The parts take less arithmetic, so a CPU always gains by them. On a GPU the steps between them may cost more
        than that saves, above all uncompiled. So both ways are timed there, once for each kind of layer and size.
        """
        if self.saves_memory:
            return plain()
        if self._device.type != "cuda":
            return in_parts()
        case = (len(x), x.shape[-1], channels_out, x.numel().bit_length(), self.enabled)
        if case not in self.parts_won:
            self.parts_won[case] = racing.wins(in_parts, plain)
        return in_parts() if self.parts_won[case] else plain()

    def save_memory(self) -> bool:
        """Turns to the plain convolution for good. Gives False if that was done before."""
        was_saving, self.saves_memory = self.saves_memory, True
        return not was_saving

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.enabled:
            return function(*arguments)
        if function not in self._compiled:
            # Dynamic, so that one kernel serves every layer and every bucket.
            self._compiled[function] = torch.compile(function, dynamic=True)
        try:
            with _dynamo.config.patch(recompile_limit=_VARIANTS):
                return self._compiled[function](*arguments)
        except Exception as error:  # noqa: BLE001 (a fault of the function itself is raised again, uncompiled)
            if is_out_of_memory(error) or is_out_of_memory(error.__context__):
                raise torch.OutOfMemoryError(str(error)) from None
            warnings.warn(f"torch.compile failed, so the encoder is slower: {_first_line(error)}", stacklevel=1)
            self.enabled = False
            return function(*arguments)


def compiler_problem(device: torch.device) -> str | None:
    """Compiles a tiny function for this device and runs it. If that fails, says what is missing."""
    with fresh_cache():  # A kernel from the cache would need no compiler, and so prove nothing.
        try:
            torch.compile(lambda x: x.sin() + 1, fullgraph=True)(torch.zeros(8, device=device)).cpu()
        except Exception as error:  # noqa: BLE001 (a broken toolchain fails in many ways)
            missing = _missing_tools(device)
            cure = f"Install {' and '.join(missing)}." if missing else "Check the compiler and its cache folder."
            return f"torch.compile does not work on {device} ({_first_line(error)}). {cure}"
    return None


def _missing_tools(device: torch.device) -> list[str]:
    """Triton builds a small C module for a GPU, and PyTorch writes C++ for a CPU. Both include Python.h."""
    if device.type == "cuda":
        compiler = shutil.which(os.environ.get("CC", "gcc")) or shutil.which("clang")
        found = {"Triton": bool(find_spec("triton")), "a C compiler (gcc)": bool(compiler)}
    else:
        found = {"a C++ compiler (g++)": bool(shutil.which(os.environ.get("CXX", "g++")))}
    found["Python's headers (python3-dev)"] = Path(sysconfig.get_path("include"), "Python.h").exists()
    return [tool for tool, is_there in found.items() if not is_there]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
