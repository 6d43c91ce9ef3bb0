"""A VAE encoder's weights, read straight from safetensors files."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from latentprep.schema.errors import SettingsError


def weight_files(folder: Path) -> list[Path]:
    """A model's safetensors files, without variants such as model.fp16.safetensors."""
    return sorted(path for path in folder.glob("*.safetensors") if len(path.suffixes) == 1)


def read_prefixed(files: Iterable[Path], prefix: str) -> dict[str, Tensor]:
    """Reads the tensors whose names have this prefix, and strips it. The rest of the checkpoint is not read."""
    found: dict[str, Tensor] = {}
    for path in files:
        with safe_open(path, framework="pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (not a dict)
            found |= {name.removeprefix(prefix): file.get_tensor(name) for name in names}
    return found


class Weights:
    """Hands out each weight once, in float32, so that what is derived from it is rounded only once."""

    def __init__(self, tensors: dict[str, Tensor], prefix: str, dtype: torch.dtype, device: torch.device) -> None:
        self._unused, self._prefix, self.dtype, self.device = tensors, prefix, dtype, device

    def has(self, layer: str) -> bool:
        return any(name.startswith(f"{layer}.") for name in self._unused)

    def take(self, name: str) -> Tensor:
        if name not in self._unused:
            raise SettingsError(f"The checkpoint's vae has no weight {self._prefix}{name}. Is it the recipe's model?")
        return self._unused.pop(name).to(self.device, torch.float32, copy=True)

    def require_all_taken(self) -> None:
        if self._unused:
            raise SettingsError(f"The checkpoint's vae has an unknown weight, {self._prefix}{min(self._unused)}.")
