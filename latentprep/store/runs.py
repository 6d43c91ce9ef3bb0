"""A run's folder in the store, and the three kinds of thing that its steps keep there."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from latentprep.schema.errors import Missing
from latentprep.store import tables
from latentprep.store.backend import Backend
from latentprep.store.records import Record

R = TypeVar("R", bound=Record)
T = TypeVar("T")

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

    def write(self, name: str, data: bytes | None) -> None:
        """None deletes the file."""
        assert self.writable, f"a step that writes {name} must mark the argument as Out"
        if data is None:
            self.store.delete([self.key(name)])
        else:
            self.store.write(self.key(name), data)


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
        self._folder.write(self._name, record.dump() if record else None)


class Table(Generic[tables.T]):
    """A list that grows with the dataset, as parquet."""

    def __init__(self, folder: RunFolder, name: str, kind: type[tables.T]) -> None:
        self._folder, self._name, self._kind = folder, f"{name}.parquet", kind

    def read(self) -> list[tables.T]:
        store, key = self._folder.store, self._folder.key(self._name)
        return tables.parse(self._kind, store.read(key), store.url_of(key))

    def write(self, items: Sequence[tables.T]) -> None:
        self._folder.write(self._name, tables.dump(self._kind, items))


class _Sizes(Record, frozen=True):
    sizes: tuple[int, ...] = ()


class Batches(Generic[tables.T]):
    """The frozen work of a mapped step: a table for each batch. Iterating gives the batches' numbers."""

    def __init__(self, folder: RunFolder, name: str, kind: type[tables.T]) -> None:
        self._table: Callable[[int], Table[tables.T]] = lambda batch: Table(folder, f"{name}/{batch}", kind)
        self._sizes = File(folder, f"{name}/batches", _Sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.sizes())))

    def sizes(self) -> tuple[int, ...]:
        return self._sizes.read().sizes

    def read(self, batch: int) -> list[tables.T]:
        return self._table(batch).read()

    def write(self, batches: Sequence[Sequence[tables.T]]) -> None:
        for number, batch in enumerate(batches):
            self._table(number).write(batch)
        self._sizes.write(_Sizes(sizes=tuple(map(len, batches))))


def cut(items: Sequence[T], cost: Callable[[T], float], target: float) -> list[list[T]]:
    """Cuts items into consecutive batches of similar cost, near `target` unless that would make too many."""
    costs = [cost(item) for item in items]
    total = sum(costs)
    count = min(math.ceil(total / target), MAX_BATCHES)
    batches: list[list[T]] = [[] for _ in range(count)]
    spent = 0.0
    for item, its_cost in zip(items, costs, strict=True):
        batches[min(int((spent + its_cost / 2) * count / total), count - 1)].append(item)
        spent += its_cost
    return [batch for batch in batches if batch]
