"""Collates rows of FastVideo parquet into a batch."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch.utils.data import default_collate

from latentprep.encoders.spec import Output
from latentprep.formats import Row
from latentprep.formats.fastvideo import T2V_TENSORS
from latentprep.schema.columns import tensor_names
from latentprep.schema.errors import DataError, SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.tensors import from_columns


def collate(
    rows: Sequence[Row],
    outputs: Sequence[Output],
    *,
    cfg_rate: float = 0.0,
    seed: int = 0,
    epoch: int = 0,
    text_length: int | None = None,
    empty_caption: Mapping[str, torch.Tensor] | None = None,
) -> dict[str, Any]:
    """Batches rows of one bucket, as read from parquet, under FastVideo's keys.

    An output with a mask is padded to its longest row, or padded or cropped to `text_length`. A share `cfg_rate` of
    rows, fixed by `seed`, `epoch` and the row's id, gets zeros in the outputs that dropout blanks, and keeps its masks.
    With `empty_caption` they get its tensors instead, and no tokens in a text that it lacks.
    """
    dropped = torch.tensor([_draw(seed, epoch, row.get("id")) < cfg_rate for row in rows])
    declared = {output.column: output for output in outputs}
    required = [name for name in T2V_TENSORS if name in declared]
    batch: dict[str, Any] = {}
    for name in dict.fromkeys([*required, *(name for row in rows for name in tensor_names(row))]):
        if not (tensors := _column(name, rows, required=name in required)):
            continue
        output = declared.get(name, Output(name, "condition"))  # another writer's column is stacked as it is
        if output.dropout == "blank" and dropped.any():
            tensors = [
                _blank(output, each, empty_caption) if drop else each
                for each, drop in zip(tensors, dropped, strict=True)
            ]
        if output.mask:
            batch[name], batch[output.mask] = _pad(output, tensors, text_length)
        else:
            batch[name] = _stack(name, tensors)
    batch["info_list"] = [_info(row) for row in rows]
    batch["caption_text"] = [info["prompt"] for info in batch["info_list"]]
    return batch


def check_options(cfg_rate: float = 0.0, text_length: int | None = None, **_: Any) -> None:
    if not 0 <= cfg_rate <= 1:
        raise SettingsError(f"cfg_rate must be between 0 and 1, not {cfg_rate}.")
    if text_length is not None and text_length < 1:
        raise SettingsError(f"text_length must be at least 1, not {text_length}.")


def _draw(seed: int, epoch: int, sample_id: object) -> float:
    """A number in [0, 1) that does not depend on the batch, the worker or the rank."""
    return int(digest("cfg", int(seed), int(epoch), str(sample_id))[:13], 16) / 16**13


def _blank(output: Output, tensor: torch.Tensor, empty_caption: Mapping[str, torch.Tensor] | None) -> torch.Tensor:
    """What a row whose caption is dropped gets in place of one of its tensors."""
    if empty_caption is None:
        return torch.zeros_like(tensor)
    return empty_caption.get(output.column, tensor[:0] if output.mask else torch.zeros_like(tensor))


def _column(name: str, rows: Sequence[Row], required: bool) -> list[torch.Tensor]:
    """One tensor for each row, or none at all where the column was never computed."""
    tensors = [from_columns(name, row) for row in rows]
    present = [tensor for tensor in tensors if tensor is not None]
    if len(present) < len(rows) and (present or required):
        ids = [row.get("id") for row, tensor in zip(rows, tensors, strict=True) if tensor is None]
        raise DataError(f"{name} is null in rows {ids}. Null means not computed, so it cannot be batched as empty.")
    return present


def _stack(name: str, tensors: list[torch.Tensor]) -> torch.Tensor:
    shapes = sorted({tuple(tensor.shape) for tensor in tensors})
    if len(shapes) > 1:
        raise DataError(f"{name} has different shapes in one batch: {shapes}. Take each batch from one bucket.")
    if len(tensors) == 1:
        return tensors[0][None]
    dtype = _common_dtype(tensors)
    # In a worker, this stacks straight into shared memory.
    stacked: torch.Tensor = default_collate([tensor.to(dtype) for tensor in tensors])
    return stacked


def _common_dtype(tensors: list[torch.Tensor]) -> torch.dtype:
    return reduce(torch.promote_types, (tensor.dtype for tensor in tensors))


def _pad(output: Output, tensors: list[torch.Tensor], length: int | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Takes tensors of [tokens, width]. Gives [rows, length, width], and a float mask of [rows, length]."""
    trailing = {tuple(tensor.shape[1:]) for tensor in tensors}
    if len(trailing) > 1 or tensors[0].ndim != 1 + output.token_axes:
        shapes = sorted({tuple(tensor.shape) for tensor in tensors})
        raise DataError(f"{output.column} must be [tokens, width] with one width in a batch, but has shapes {shapes}.")
    if length is None:
        length = max(len(tensor) for tensor in tensors)
    padded = torch.zeros(len(tensors), length, *tensors[0].shape[1:], dtype=_common_dtype(tensors))
    mask = torch.zeros(len(tensors), length, dtype=torch.float32)
    for index, tensor in enumerate(tensors):
        padded[index, : len(tensor)] = tensor[:length]
        mask[index, : len(tensor)] = 1
    return padded, mask


def _info(row: Row) -> dict[str, Any]:
    info = {key: value for key, value in row.items() if not key.endswith(("_bytes", "_shape", "_dtype"))}
    return info | {"prompt": row.get("caption", "")}
