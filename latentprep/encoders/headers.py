"""Reads a safetensors file's table of contents, and small tensors, by ranges: the rest may be gigabytes on the hub."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Read = Callable[[int, int], bytes]  # (start, size)
_LARGEST_HEADER = 100_000_000  # the format's own limit
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}


def read_header(read: Read) -> tuple[dict[str, Any], int]:
    """Gives each tensor's entry by name, and where the data begins. Raises ValueError for any other kind of file."""
    size = int.from_bytes(read(0, 8), "little")
    if not 0 < size <= _LARGEST_HEADER or not isinstance(header := json.loads(read(8, size)), dict):
        raise ValueError("it is not a safetensors file")
    header.pop("__metadata__", None)
    return header, 8 + size


def read_values(read: Read, names: tuple[str, ...]) -> Iterator[tuple[str, list[float]]]:
    """Gives the values of those of the named tensors that the file has, flattened."""
    header, data = read_header(read)
    for name in filter(header.__contains__, names):
        (start, end), dtype = header[name]["data_offsets"], header[name]["dtype"]
        if len(payload := read(data + start, end - start)) != end - start:
            raise ValueError("it is cut off")
        if dtype == "BF16":  # the upper half of a float32
            yield name, (np.frombuffer(payload, "<u2").astype("<u4") << 16).view("<f4").tolist()
        elif dtype in _FLOATS:
            yield name, np.frombuffer(payload, _FLOATS[dtype]).tolist()
        else:
            raise ValueError(f"its {name} is in {dtype}")
