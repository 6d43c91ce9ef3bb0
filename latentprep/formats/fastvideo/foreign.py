"""Checks on FastVideo parquet that someone else wrote. With no checkpoint to hold it to, it need only be usable."""

from collections.abc import Iterator

import pyarrow as pa
import torch

from latentprep.formats import Row
from latentprep.formats.checks import Findings, MaybeTensors, check_columns, read_rows
from latentprep.formats.fastvideo import T2V
from latentprep.schema.columns import METADATA_TYPES, arrow_schema, tensor_names
from latentprep.store.shards import RowFile


def check_foreign(file: RowFile) -> Findings:
    findings = Findings(errors=list(column_problems(file.schema)))
    for row, tensors in () if findings.errors else read_rows(file, METADATA_TYPES, findings):
        findings.add(row, errors := list(_errors(tensors)))
        findings.warnings += () if errors else _warnings(row, tensors)
    return findings


def column_problems(schema: pa.Schema) -> Iterator[str]:
    return check_columns(schema, arrow_schema(dict.fromkeys([*T2V, *tensor_names(schema.names)])), _alike)


def _alike(found: pa.DataType, expected: pa.DataType) -> bool:
    """Accepts the types that other writers choose, if they read back as the same Python values."""
    wide = {pa.large_binary(): pa.binary(), pa.large_string(): pa.string(), pa.int32(): pa.int64()}
    if pa.types.is_list(found) or pa.types.is_large_list(found):
        return bool(pa.types.is_list(expected) and pa.types.is_integer(found.value_type))
    return bool(pa.types.is_null(found) or wide.get(found, found) == expected)


def _errors(tensors: MaybeTensors) -> Iterator[str]:
    for name, dimensions in {"vae_latent": (3, 4), "text_embedding": (2,), "text_embedding_2": (2,)}.items():
        tensor, optional = tensors.get(name), name not in T2V
        if not optional and (tensor is None or not tensor.numel()):
            yield f"{name} is null or empty."
        elif tensor is not None and tensor.ndim not in dimensions:
            yield f"{name} has shape {list(tensor.shape)}, not {dimensions[-1]} dimensions."


def _warnings(row: Row, tensors: MaybeTensors) -> Iterator[str]:
    if "text_embedding_2" in tensors and tensors["text_embedding_2"] is None:
        yield "text_embedding_2 is null: ByT5 was never computed."
    if any(tensor is not None and tensor.numel() and tensor.dtype != torch.float32 for tensor in tensors.values()):
        yield "a tensor is not float32, and FastVideo 0.2.1 would misread it."
    if (latent := tensors["vae_latent"]) is not None and not _could_be_its_size(row, latent.shape):
        yield "width, height or num_frames does not fit the latent's shape. Trust the shape."


def _could_be_its_size(row: Row, shape: torch.Size) -> bool:
    """Whether the row's size gives this latent shape under any common compression. No checkpoint says which."""
    frames, height, width = (shape[1] if len(shape) == 4 else 1), shape[-2], shape[-1]
    in_space = any((row["width"], row["height"]) == (width * space, height * space) for space in (8, 16, 32))
    return in_space and any(row["num_frames"] == (frames - 1) * time + 1 for time in (4, 6, 8))
