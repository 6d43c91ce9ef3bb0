"""Whether a file's columns and rows are what they claim to be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch

from latentprep.recipes import rows_of
from latentprep.recipes.recipe import Row
from latentprep.schema.columns import METADATA_TYPES, T2V, Columns, arrow_schema, tensor_names
from latentprep.schema.errors import DataError
from latentprep.schema.tensors import from_columns
from latentprep.store.shards import RowFile


@dataclass
class Findings:
    rows: list[dict[str, Any]] = field(default_factory=list)  # each row's columns that are not tensors
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_file(file: RowFile, columns: Columns | None) -> Findings:
    """With `columns`, the file is one of ours and is held to them. Without, it need only be usable by FastVideo."""
    findings = Findings(errors=list(check_columns(file.schema, columns)))
    if findings.errors:
        return findings
    for row in file:
        findings.rows.append({name: row[name] for name in (columns.types if columns else METADATA_TYPES)})
        try:
            tensors = {name: from_columns(name, row) for name in tensor_names(row)}
        except DataError as error:
            findings.errors.append(str(error))
            continue
        errors = [*_check_values(tensors), *(_check_ours(row, tensors, columns) if columns else _check_theirs(tensors))]
        findings.errors += [f"row {row['id']!r}: {error}" for error in errors]
        if not columns and not errors:
            findings.warnings += _warn_theirs(row, tensors)
    return findings


def check_columns(schema: pa.Schema, columns: Columns | None) -> Iterator[str]:
    theirs = dict.fromkeys([*T2V, *tensor_names(schema.names)])
    expected = arrow_schema(columns.layout, columns.types) if columns else arrow_schema(theirs)
    for column in expected:
        if column.name not in schema.names:
            yield f"the column {column.name} is missing."
        elif (found := schema.field(column.name).type) != column.type and (columns or not _alike(found, column.type)):
            yield f"the column {column.name} has type {found}, not {column.type}."
    if columns and (extra := [name for name in schema.names if name not in expected.names]):
        yield f"it has columns that the schema lacks: {', '.join(extra)}."


def _alike(found: pa.DataType, expected: pa.DataType) -> bool:
    """Types that other writers choose, and that read back as the same Python values."""
    wide = {pa.large_binary(): pa.binary(), pa.large_string(): pa.string(), pa.int32(): pa.int64()}
    if pa.types.is_list(found) or pa.types.is_large_list(found):
        return bool(pa.types.is_list(expected) and pa.types.is_integer(found.value_type))
    return bool(pa.types.is_null(found) or wide.get(found) == expected)


def _check_values(tensors: Mapping[str, torch.Tensor | None]) -> Iterator[str]:
    for name, tensor in tensors.items():
        if tensor is not None and not tensor.isfinite().all():
            yield f"{name} holds NaN or infinity."


def _check_ours(row: Row, tensors: Mapping[str, torch.Tensor | None], columns: Columns) -> Iterator[str]:
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    if nulls := [name for name in columns.types if row[name] is None]:
        yield f"{', '.join(nulls)} must not be null."
    elif len(present) < len(tensors):
        yield from (f"{name} is null." for name in tensors if name not in present)
    else:
        yield from rows_of(columns).check(row, present)


def _check_theirs(tensors: Mapping[str, torch.Tensor | None]) -> Iterator[str]:
    for name, dimensions in {"vae_latent": (3, 4), "text_embedding": (2,), "text_embedding_2": (2,)}.items():
        tensor, optional = tensors.get(name), name not in T2V
        if not optional and (tensor is None or not tensor.numel()):
            yield f"{name} is null or empty."
        elif tensor is not None and tensor.ndim not in dimensions:
            yield f"{name} has shape {list(tensor.shape)}, not {dimensions[-1]} dimensions."


def _warn_theirs(row: Row, tensors: Mapping[str, torch.Tensor | None]) -> Iterator[str]:
    if "text_embedding_2" in tensors and tensors["text_embedding_2"] is None:
        yield "text_embedding_2 is null: ByT5 was never computed."
    if any(tensor is not None and tensor.numel() and tensor.dtype != torch.float32 for tensor in tensors.values()):
        yield "a tensor is not float32, and FastVideo 0.2.1 would misread it."
    if (latent := tensors["vae_latent"]) is not None and not _could_be_its_size(row, latent.shape):
        yield "width, height or num_frames does not fit the latent's shape. Trust the shape."


def _could_be_its_size(row: Row, shape: torch.Size) -> bool:
    """Without the checkpoint, any common compression will do."""
    frames, height, width = (shape[1] if len(shape) == 4 else 1), shape[-2], shape[-1]
    in_space = any((row["width"], row["height"]) == (width * space, height * space) for space in (8, 16, 32))
    return in_space and any(row["num_frames"] == (frames - 1) * time + 1 for time in (4, 6, 8))
