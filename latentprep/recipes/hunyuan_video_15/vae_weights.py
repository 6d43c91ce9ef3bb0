"""The VAE encoder's weights, by diffusers' names for them."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from latentprep.errors import SettingsError


class Weights:
    """Hands out each weight once, in float32, so that what is derived from it is rounded only once."""

    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        """Reads only the encoder: the decoder is two thirds of the file."""
        self.dtype, self.device = dtype, device
        self.unused: dict[str, Tensor] = {}
        for path in sorted(folder.glob("*.safetensors")):
            if len(path.suffixes) == 1:  # not a variant such as .fp16.safetensors
                with safe_open(path, framework="pt") as file:
                    names = [name for name in file.keys() if name.startswith("encoder.")]  # noqa: SIM118 (not a dict)
                    self.unused |= {name.removeprefix("encoder."): file.get_tensor(name) for name in names}

    def has(self, layer: str) -> bool:
        return any(name.startswith(f"{layer}.") for name in self.unused)

    def take(self, name: str) -> Tensor:
        if name not in self.unused:
            raise SettingsError(f"The checkpoint's vae has no weight encoder.{name}. Is it HunyuanVideo 1.5's?")
        return self.unused.pop(name).to(self.device, torch.float32, copy=True)

    def gain(self, norm: str) -> Tensor:
        """What a norm multiplies by, after scaling each position's channels to length 1."""
        gamma = self.take(f"{norm}.gamma").flatten()
        gain: Tensor = gamma * len(gamma) ** 0.5
        return gain
