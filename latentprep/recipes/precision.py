"""Keeping float32 exact on a GPU."""

from contextlib import AbstractContextManager

import torch


def without_tf32() -> AbstractContextManager[None]:
    """cuDNN would otherwise compute float32 convolutions with 10-bit mantissas."""
    flags: AbstractContextManager[None] = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    return flags
