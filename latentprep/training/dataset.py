"""`latentprep.open_dataset`: one version's rows by number, for a trainer that has its own loader."""

import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from latentprep.schema.columns import Latents, tensor_names
from latentprep.schema.tensors import from_columns
from latentprep.store.locations import open_backend
from latentprep.training.batches import RowReader
from latentprep.training.catalog import Catalog, open_catalog
from latentprep.training.normalising import normalised, rules_of


def open_dataset(
    output: str | os.PathLike[str], version: int | None = None, split: str = "train", *, normalize: bool = False
) -> "Rows":
    """The rows of a dataset's output, a pulled folder, or a folder of FastVideo parquet, local or in S3.

    With `normalize`, latents are as the model's transformer takes them, and not as they are stored.
    """
    catalog = open_catalog(open_backend(os.fspath(output)), None if version is None else int(version))
    return Rows(catalog, split, rules_of(catalog) if normalize else {})


class Rows(Dataset[dict[str, Any]]):
    """Each row is a dict of its plain columns and its tensors, which have no batch axis and no padding."""

    def __init__(self, catalog: Catalog, split: str, rules: Mapping[str, Latents]) -> None:
        uses = catalog.uses()
        chosen = uses.in_split(split, catalog.location)
        self._catalog, self._rules, self._numbers = catalog, rules, np.flatnonzero(chosen)
        self._count = len(self._numbers)
        self._reader: RowReader | None = None
        self.version = catalog.version.number if catalog.version else None
        self.recipe = catalog.recipe
        self.repeats = uses.repeats[chosen]  # how often an epoch should have each row. It is here only once
        found = {bucket: self._numbers.searchsorted(rows[chosen[rows]]) for bucket, rows in catalog.buckets.items()}
        self.buckets = {bucket: rows for bucket, rows in found.items() if len(rows)}  # those that can share a batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not -self._count <= (index := operator.index(index)) < self._count:
            raise IndexError(f"There is no row {index} among {self._count:,}.")
        if self._reader is None or self._reader.process != os.getpid():  # a fork must not share connections
            self._reader = RowReader(self._catalog)
        row = with_tensors(self._reader.row(int(self._numbers[index])))
        return row | {column: normalised(row[column][None], rule)[0] for column, rule in self._rules.items()}


def with_tensors(row: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces each tensor's three columns with the tensor. One that was never computed is left out."""
    tensors = {name: from_columns(name, row) for name in tensor_names(row)}
    parts = {f"{name}_{part}" for name in tensors for part in ("bytes", "shape", "dtype")}
    plain = {column: value for column, value in row.items() if column not in parts}
    return plain | {name: tensor for name, tensor in tensors.items() if tensor is not None}
