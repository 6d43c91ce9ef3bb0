"""Whether a file's columns and rows are what they claim to be."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch

from latentprep.formats import Row, Rows
from latentprep.schema.columns import Columns, arrow_schema, tensor_names
from latentprep.schema.errors import DataError
from latentprep.schema.samples import Sample, repeated_ids
from latentprep.schema.tensors import from_columns
from latentprep.store.shards import RowFile, Shard

MaybeTensors = Mapping[str, torch.Tensor | None]  # by column. None stands for nulls


@dataclass
class Findings:
    rows: list[dict[str, Any]] = field(default_factory=list)  # each row's columns that are not tensors
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, row: Row, errors: Iterable[str]) -> None:
        self.errors += [f"row {row['id']!r}: {error}" for error in errors]


def check_file(file: RowFile, shard: Shard, columns: Columns, samples: Sequence[Sample], rows: Rows) -> list[str]:
    """Holds one of our shards to its schema, and its live rows to the samples that they should be."""
    findings = check_ours(file, columns, rows)
    errors = [*findings.errors, *_check_packing(file, findings), *repeated_ids(row["id"] for row in findings.rows)]
    live = [row for number, row in enumerate(findings.rows) if number not in shard.dead]
    return errors or list(_compare(live, samples, rows))


def _check_packing(file: RowFile, findings: Findings) -> Iterator[str]:
    """Checks how a shard is packed. Someone's filtered copy of one has our footer, but is not held to this."""
    if file.num_groups != file.num_rows:
        yield f"it has {file.num_rows} rows in {file.num_groups} row groups, not one in each."
    if len({(row["width"], row["height"], row.get("num_frames")) for row in findings.rows}) > 1:
        yield "it mixes rows of different sizes."


def _compare(rows: list[dict[str, Any]], samples: Sequence[Sample], expected: Rows) -> Iterator[str]:
    found, planned = [row["id"] for row in rows], [sample.id for sample in samples]
    if found != planned:
        yield from (f"the sample {name!r} is neither a row nor a rejection." for name in sorted({*planned} - {*found}))
        yield from (f"row {name!r} does not belong in this shard." for name in sorted({*found} - {*planned}))
        yield "its rows are not the planned ones, in the planned order."
        return
    for row, sample in zip(rows, samples, strict=True):
        for name, value in expected.metadata(sample).items():
            if row[name] != value:
                yield f"row {sample.id!r}: {name} is not the sample's."


def check_ours(file: RowFile, columns: Columns, rows: Rows) -> Findings:
    """Holds a file that latentprep wrote to its columns, and to its format's rules."""
    expected = arrow_schema(columns.layout, columns.types)
    findings = Findings(errors=list(check_columns(file.schema, expected, operator.eq)))
    if extra := [name for name in file.schema.names if name not in expected.names]:
        findings.errors.append(f"it has columns that the schema lacks: {', '.join(extra)}.")
    for row, tensors in () if findings.errors else read_rows(file, columns.types, findings):
        present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        if nulls := [name for name in columns.types if row[name] is None and name not in columns.kept]:
            findings.add(row, [f"{', '.join(nulls)} must not be null."])
        elif len(present) < len(tensors):
            findings.add(row, (f"{name} is null." for name in tensors if name not in present))
        else:
            findings.add(row, rows.check(row, present))
    return findings


def check_columns(schema: pa.Schema, expected: pa.Schema, alike: Callable[[Any, Any], bool]) -> Iterator[str]:
    for column in expected:
        if column.name not in schema.names:
            yield f"the column {column.name} is missing."
        elif not alike(found := schema.field(column.name).type, column.type):
            yield f"the column {column.name} has type {found}, not {column.type}."


def read_rows(file: RowFile, plain: Collection[str], findings: Findings) -> Iterator[tuple[Row, MaybeTensors]]:
    """Gives each row whose tensors can be read. It notes their `plain` columns, and values that are not finite."""
    for row in file:
        findings.rows.append({name: row[name] for name in plain})
        try:
            tensors = {name: from_columns(name, row) for name in tensor_names(row)}
        except DataError as error:
            findings.errors.append(str(error))
            continue
        not_finite = (name for name, tensor in tensors.items() if tensor is not None and not tensor.isfinite().all())
        findings.add(row, (f"{name} holds NaN or infinity." for name in not_finite))
        yield row, tensors
