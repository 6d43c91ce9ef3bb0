"""Row numbers -> a collated batch. This is the part of the loader that runs in its workers."""

import logging
import os
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from torch.utils.data import Dataset

from latentprep.schema.columns import tensor_names
from latentprep.schema.errors import DataError, LatentprepError, Missing, PassingFault
from latentprep.schema.tensors import from_columns
from latentprep.store.backend import THREADS, Backend
from latentprep.store.locations import open_backend
from latentprep.store.ranges import Footer, RangedFile
from latentprep.training.catalog import Catalog

log = logging.getLogger("latentprep")
# Seconds between tries, on top of the backend's own. A restart costs a training job more than a wait.
PAUSES = (1, 2, 4, 8, 15, 30)
_PARSED_FOOTERS = 64  # each takes about 20 kB a row
_FETCHED_FOOTERS = 32_768  # they are kept compressed, at about 100 bytes a row


class Order(NamedTuple):
    """The epoch travels with the rows, because a persistent worker outlives it."""

    epoch: int
    rows: list[int]


class Batches(Dataset[dict[str, Any]]):
    """Rows are numbered through the catalogs, in order."""

    def __init__(self, catalogs: Sequence[Catalog], collate: Callable[..., dict[str, Any]]) -> None:
        self._catalogs, self._collate = catalogs, collate
        self._starts = [0, *accumulate(catalog.rows for catalog in catalogs)]
        self._readers: list[RowReader] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": []}

    def __getitem__(self, order: Order) -> dict[str, Any]:
        if not self._readers or self._readers[0].process != os.getpid():  # a fork must not share connections
            self._readers = [*map(RowReader, self._catalogs)]
        if len(order.rows) == 1:
            return self._collate([self._row(order.rows[0])], epoch=order.epoch)
        with ThreadPoolExecutor(THREADS) as pool:
            return self._collate(list(pool.map(self._row, order.rows)), epoch=order.epoch)

    def _row(self, number: int) -> dict[str, Any]:
        catalog = bisect_right(self._starts, number) - 1
        return self._readers[catalog].row(number - self._starts[catalog])


class RowReader:
    def __init__(self, catalog: Catalog, store: Backend | None = None) -> None:
        self.process = os.getpid()
        self._store, self._files = store or open_backend(catalog.location), catalog.files
        self._ends = np.cumsum([file.rows for file in catalog.files])
        self._metadata = lru_cache(_PARSED_FOOTERS)(self._parse_footer)
        self._fetched = lru_cache(_FETCHED_FOOTERS)(Footer.fetch)

    def row(self, number: int) -> dict[str, Any]:
        file = int(np.searchsorted(self._ends, number, side="right"))
        index = self._files[file].place_of(number - int(self._ends[file]) + self._files[file].rows)
        for pause in PAUSES:
            try:
                return self._read(file, index)
            except PassingFault as error:
                log.warning(f"{error} Trying again in {pause} s.")
                time.sleep(pause)
        return self._read(file, index)

    def _read(self, file: int, index: int) -> dict[str, Any]:
        try:
            row = self._open(file).row(index)
            for name in tensor_names(row):  # the collator would raise too, but cannot name the shard
                from_columns(name, row)
            return row
        except DataError as error:
            where = self._store.url_of(self._files[file].key)
            raise DataError(f"{where}: row {self._name(file, index)} is damaged: {error}") from error
        except Missing as error:
            advice = "Pin a version against clean-ups, and pull a newer one into a new folder."
            raise Missing(f"{error} {advice}") from error

    def _name(self, file: int, index: int) -> str:
        """Reads a damaged row's id. It has a page of its own, which damage to a tensor leaves alone."""
        try:
            return repr(self._open(file).row(index, ["id"])["id"])
        except (LatentprepError, KeyError):
            return f"number {index}"

    def _open(self, file: int) -> RangedFile:
        return RangedFile(self._store, self._files[file].key, self._files[file].size, self._metadata(file))

    def _parse_footer(self, number: int) -> pq.FileMetaData:
        file = self._files[number]
        return (file.footer or self._fetched(self._store, file.key, file.size)).parse()
