"""Tensors to and from a row's three columns."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from latentprep.schema.errors import DataError

DTYPES = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float64": torch.float64,
    "uint8": torch.uint8,
    "int32": torch.int32,
    "int64": torch.int64,
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_bytes(tensor: torch.Tensor) -> bytes:
    """Gives the values in C order. They are viewed as uint8 first, since numpy has no bfloat16."""
    return tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def to_columns(name: str, tensor: torch.Tensor) -> dict[str, Any]:
    return {
        f"{name}_bytes": to_bytes(tensor),
        f"{name}_shape": list(tensor.shape),
        f"{name}_dtype": dtype_name(tensor.dtype),
    }


def tensor_in(name: str, row: Mapping[str, Any]) -> torch.Tensor:
    if (tensor := from_columns(name, row)) is None:
        raise DataError(f"row {row.get('id')!r}: {name} is null.")
    return tensor


def from_columns(name: str, row: Mapping[str, Any]) -> torch.Tensor | None:
    """The row's tensor, or None where it was not computed. It shares the memory of a payload that is writable."""
    payload, shape, stated = (row.get(f"{name}_{part}") for part in ("bytes", "shape", "dtype"))
    # FastVideo marks an absent tensor with empty values rather than nulls.
    if not payload and not stated and (shape is None or len(shape) == 0):
        return None
    where = f"row {row.get('id')!r}: {name}"
    if payload is None or shape is None or stated is None:
        raise DataError(f"{where} is partly null. Its bytes, shape and dtype must be set together.")
    dtype = DTYPES.get(stated.removeprefix("torch."))
    if dtype is None:
        raise DataError(f"{where} has the unknown dtype {stated!r}. Known: {', '.join(DTYPES)}.")
    if any(size is None or size < 0 for size in shape):
        raise DataError(f"{where} has the impossible shape {list(shape)}.")
    shape = [int(size) for size in shape]
    needed = math.prod(shape) * dtype.itemsize
    if len(payload) != needed:
        raise DataError(f"{where} has {len(payload)} bytes, but shape {shape} in {stated} needs {needed}.")
    if not needed:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(bytearray(payload) if memoryview(payload).readonly else payload, dtype=dtype).reshape(shape)
