"""A GPU's memory: how much is free, and how to tell that it has run out."""

import gc
import math
import re
from collections import UserDict
from typing import Any

import torch
from torch.utils._pytree import tree_map_only


def free_memory(device: torch.device) -> float:
    """The bytes that this process could still use. A CPU's are not counted."""
    if device.type != "cuda":
        return math.inf
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_out_of_memory(error: BaseException | None) -> bool:
    """CUDA, cuBLAS and cuDNN also allocate for themselves, and their failures are plain RuntimeErrors."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(re.search("out of memory|ALLOC(ATION)?_FAILED", str(error)))


def release_memory() -> None:
    """Call it after the `except` block, since a traceback keeps its frames' tensors alive."""
    gc.collect()
    torch.cuda.empty_cache()


class KeptOnCpu(UserDict[Any, Any]):
    """A dictionary of tensors that wait in main memory, and go back to the device when they are read."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __setitem__(self, key: Any, value: Any) -> None:
        self.data[key] = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), value)

    def __getitem__(self, key: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self._device), self.data[key])
