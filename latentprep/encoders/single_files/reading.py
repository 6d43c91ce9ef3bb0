"""Opens a file of weights by what it holds, whatever its name, and undoes its rounding to fp8 as far as that can be.

The tensors are mapped from the file, so only those that are used are read.
"""

import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from latentprep.encoders.headers import read_header
from latentprep.schema.errors import SettingsError

Weights = dict[str, Tensor]

_INSTEAD = "Use the fp16, bf16 or scaled fp8 file."
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# ComfyUI's two spellings of a layer's factor, and what else it keeps beside the weights.
_FACTORS = ("scale_weight", "weight_scale")
_NOTES = re.compile(r"(^|\.)(scaled_fp8|comfy_quant|scale_input|input_scale)$")
_FOUR_BITS = re.compile(r"\.(weight_scale_2|absmax|quant_map|quant_state\..*|qweight|weight_packed)$")


def open_weights(path: Path) -> Weights:
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"GGUF"):
        raise SettingsError(f"{path} is a GGUF file, which latentprep does not read. {_INSTEAD}")
    if head.startswith(b"version https://git-lfs"):
        raise SettingsError(f"{path} is a Git LFS pointer, not the weights. Download the file itself.")
    # A safetensors file begins with a length, whose first bytes can be anything.
    if head[8:9] != b"{" and head.startswith((b"PK", b"\x80")):
        return _from_pickle(path)
    return _from_safetensors(path)


def _from_safetensors(path: Path) -> Weights:
    def read(start: int, size: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(size)

    try:
        header, _ = read_header(read)
    except ValueError:
        raise SettingsError(f"{path} is neither a safetensors nor a PyTorch file. Download it again.") from None
    if any(isinstance(entry, dict) and entry.get("dtype") == "F4" for entry in header.values()):
        raise _in_four_bits(path)
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise SettingsError(f"{path} is not whole ({error}). Download it again.") from error


def _from_pickle(path: Path) -> Weights:
    try:
        # Only a path can be mapped, and PyTorch believes a path's suffix.
        can_map = zipfile.is_zipfile(path) and path.suffix != ".safetensors"
        with path.open("rb") as file:
            stored = torch.load(path if can_map else file, map_location="cpu", weights_only=True, mmap=can_map)
    except pickle.UnpicklingError:  # its own message advises running the file's code
        raise SettingsError(
            f"{path} is a pickle with more than tensors in it, and loading that could run code. Use a safetensors file."
        ) from None
    except Exception as error:  # a damaged pickle fails in many ways
        raise SettingsError(f"{path} is not a whole PyTorch file ({error}). Download it again.") from error
    if isinstance(stored, Mapping) and isinstance(stored.get("state_dict"), Mapping):
        stored = stored["state_dict"]
    if not isinstance(stored, Mapping) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise SettingsError(f"{path} does not hold a model's weights by name.")
    return {str(name): tensor.detach() for name, tensor in stored.items()}


def require_plain_or_fp8(path: Path, weights: Weights) -> None:
    """Refuses every kind of quantisation that `in_dtype` cannot undo."""
    formats = {_format_in(tensor) for name, tensor in weights.items() if name.endswith(".comfy_quant")}
    if any("fp4" in name for name in formats) or any(map(_FOUR_BITS.search, weights)):
        raise _in_four_bits(path)
    is_scaled = any(name.endswith(("scaled_fp8", "comfy_quant", *_FACTORS)) for name in weights)
    for name, weight in weights.items():
        if not name.endswith(".weight"):
            continue
        factor = _factor_of(name, weights)
        if weight.dtype == torch.uint8 and factor is not None and factor.numel() > len(weight):
            raise _in_four_bits(path)  # two to a byte, with a factor for each few
        if not weight.is_floating_point():
            raise SettingsError(f"{path} is quantised to whole numbers, as in {name}. {_INSTEAD}")
        by_row = (len(weight), *[1] * (weight.ndim - 1))
        is_by_block = factor is not None and factor.numel() > 1 and factor.shape != by_row
        if is_by_block or f"{name}_scale_inv" in weights:
            raise SettingsError(f"{path} is in fp8 with block-wise factors, which latentprep does not read. {_INSTEAD}")
        if is_scaled and factor is None and weight.dtype in _FP8:
            raise SettingsError(f"{path} is in scaled fp8, but has no factor for {name}. Download it again.")


def has_fp8(weights: Weights) -> bool:
    return any(weight.dtype in _FP8 for weight in weights.values())


def in_dtype(weights: Weights, dtype: torch.dtype) -> Weights:
    """Multiplies each scaled weight by its factor, in float32, so that it is rounded only once more."""
    plain = {}
    for name, weight in weights.items():
        if not name.endswith(_FACTORS) and not _NOTES.search(name):
            factor = _factor_of(name, weights)
            if factor is not None:
                weight = weight.float() * (factor.float() if factor.numel() > 1 else factor.float().reshape(()))
            plain[name] = weight.to(dtype) if weight.dtype in _FP8 or factor is not None else weight
    return plain


def _factor_of(name: str, weights: Weights) -> Tensor | None:
    layer, _, kind = name.rpartition(".")
    return next((weights[key] for each in _FACTORS if kind == "weight" and (key := f"{layer}.{each}") in weights), None)


def _format_in(note: Tensor) -> str:
    """A layer's `comfy_quant` holds the bytes of a JSON object."""
    try:
        return str(json.loads(bytes(note.flatten().tolist()))["format"])
    except (ValueError, TypeError, KeyError):
        return ""


def _in_four_bits(path: Path) -> SettingsError:
    return SettingsError(f"{path} is in fp4 or another form of 4 bits, which latentprep does not read. {_INSTEAD}")
