"""Runs a transformer that is larger than the GPU.

Its last blocks stay in main memory, and accelerate copies each of their weights to the GPU when it is used. All the
arithmetic is still the GPU's, so the results are the same.
"""

import math
from itertools import accumulate
from typing import Any

import torch
from accelerate import cpu_offload

from latentprep.encoders.parts.memory import free_memory

# Bytes of a GPU that are kept free of weights, for the activations of one pass.
HEADROOM = 1_500_000_000


def place(model: Any, device: torch.device) -> None:
    """Moves a model from the CPU to the device, and offloads the blocks that there is no room for."""
    blocks = _blocks(model)
    room = free_memory(device) - HEADROOM - (_bytes(model) - _bytes(blocks))
    fitting = sum(total <= room for total in accumulate(map(_bytes, blocks)))
    rest = list(blocks[fitting:])
    del blocks[fitting:]  # so that `to` leaves them where they are
    model.to(device)
    blocks.extend(cpu_offload(block, device) for block in rest)


def offload_more(model: Any) -> bool:
    """Offloads another quarter of the blocks. Gives False if none was left on the device."""
    blocks = _blocks(model)
    resident = [block for block in blocks if not hasattr(block, "_hf_hook")]
    for block in resident[-math.ceil(len(blocks) / 4) :]:
        cpu_offload(block, model.device)
    return bool(resident)


def _blocks(model: Any) -> torch.nn.ModuleList:
    return next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))


def _bytes(module: torch.nn.Module) -> int:
    return sum(weight.nbytes for weight in module.parameters())
