"""Tensors into files, without a copy, and with the same bytes each time."""

import json
from collections.abc import Mapping
from typing import BinaryIO

import torch
from torch.utils._pytree import tree_map_only

_SAFETENSORS_DTYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}


def write_safetensors(file: BinaryIO, tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str]) -> None:
    """The library's own writer orders the metadata at random, and copies every tensor before it reaches a stream."""
    header: dict[str, object] = {"__metadata__": dict(metadata)}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _SAFETENSORS_DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for tensor in tensors.values():
        if tensor.numel():
            file.write(tensor.contiguous().flatten().view(torch.uint8).numpy().data)


def write_torch(file: BinaryIO, content: object) -> None:
    """Takes tensors and plain values in dicts, lists and tuples, which load with `weights_only=True`."""
    torch.save(tree_map_only(torch.Tensor, _with_its_own_storage, content), file)


def _with_its_own_storage(tensor: torch.Tensor) -> torch.Tensor:
    """torch.save writes all of the storage that a slice is cut from."""
    is_whole = tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes
    return tensor if is_whole else tensor.clone(memory_format=torch.contiguous_format)
