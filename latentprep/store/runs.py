"""A run's folder in the store, and the three kinds of thing that its steps keep there."""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import TYPE_CHECKING, Generic, TypeVar

from latentprep.schema.errors import Missing
from latentprep.store import tables
from latentprep.store.backend import Backend
from latentprep.store.records import Record

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

R = TypeVar("R", bound=Record)
T = TypeVar("T")
Item = TypeVar("Item", bound="DataclassInstance")

FOLDER = "runs/"
# Airflow maps a task over at most 1,024 items unless it is configured otherwise.
MAX_BATCHES = 1000


def new_run_id(now: datetime) -> str:
    return f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(6)}"


@dataclass(frozen=True)
class RunFolder:
    store: Backend
    run_id: str
    writable: bool = False

    def key(self, name: str) -> str:
        return f"{FOLDER}{self.run_id}/{name}"

    def key_to_write(self, name: str) -> str:
        assert self.writable, f"a step that writes {name} must mark the argument as Out"
        return self.key(name)


class File(Generic[R]):
    """One small record, as JSON."""

    def __init__(self, folder: RunFolder, name: str, kind: type[R]) -> None:
        self._folder, self._name, self._kind = folder, f"{name}.json", kind

    def read(self) -> R:
        return self._kind.load(self._folder.store, self._folder.key(self._name))

    def find(self) -> R | None:
        try:
            return self.read()
        except Missing:
            return None

    def write(self, record: R | None) -> None:
        """None deletes the file."""
        store, key = self._folder.store, self._folder.key_to_write(self._name)
        if record is None:
            store.delete([key])
        else:
            store.write(key, record.dump())


class Table(Generic[Item]):
    """A list that grows with the dataset, as parquet. Iterating holds only a part of it in memory."""

    def __init__(self, folder: RunFolder, name: str, kind: type[Item]) -> None:
        self._folder, self._name, self._kind = folder, f"{name}.parquet", kind

    @property
    def key(self) -> str:
        return self._folder.key(self._name)

    def __iter__(self) -> Iterator[Item]:
        return tables.load(self._folder.store, self.key, self._kind)

    def read(self) -> list[Item]:
        """Gives all of it at once, and so is for notices and single batches."""
        return list(self)

    def write(self, items: Iterable[Item], per_group: int = tables.ROWS_PER_GROUP) -> None:
        tables.save(self._folder.store, self._folder.key_to_write(self._name), self._kind, items, per_group)


class _Sizes(Record, frozen=True):
    sizes: tuple[int, ...] = ()


class Batches(Generic[Item]):
    """The frozen work of a mapped step: a table for each batch. Iterating gives the batches' numbers."""

    def __init__(self, folder: RunFolder, name: str, kind: type[Item]) -> None:
        self.table: Callable[[int], Table[Item]] = lambda batch: Table(folder, f"{name}/{batch}", kind)
        self._sizes = File(folder, f"{name}/batches", _Sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.sizes())))

    def sizes(self) -> tuple[int, ...]:
        return self._sizes.read().sizes

    def read(self, batch: int) -> list[Item]:
        return self.table(batch).read()

    def write(self, batches: Iterable[Sequence[Item]]) -> None:
        sizes = []
        for number, batch in enumerate(batches):
            self.table(number).write(batch)
            sizes.append(len(batch))
        self._sizes.write(_Sizes(sizes=tuple(sizes)))


def cut(items: Iterable[T], cost: Callable[[T], float], total: float, target: float) -> Iterator[list[T]]:
    """Cuts items that cost `total` into consecutive batches of similar cost, near `target` unless that is too many."""
    count, spent = min(math.ceil(total / target), MAX_BATCHES), 0.0

    def batch_of(item: T) -> int:
        nonlocal spent
        middle, spent = spent + cost(item) / 2, spent + cost(item)
        return min(int(middle * count / total), count - 1)

    return (list(batch) for _, batch in groupby(items, key=batch_of))
