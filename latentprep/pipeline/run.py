"""A run's folder in the store, through which its steps talk to each other."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, Field

from latentprep.config.dataset_file import Dataset
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.recipes.recipe import Planner
from latentprep.schema.columns import Columns
from latentprep.schema.errors import DataError, Missing, StartAgain
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.sources.files import SourceFiles
from latentprep.store import tables
from latentprep.store.backend import Backend
from latentprep.store.features import Features, Inventory
from latentprep.store.leases import RunLease
from latentprep.store.locations import Opener
from latentprep.store.records import Record
from latentprep.store.shards import Shard, intact
from latentprep.store.versions import Provenance, Version, Versions

R = TypeVar("R", bound=Record)
T = TypeVar("T")

FOLDER = "runs/"
# Airflow maps a task over at most 1,024 items unless it is configured otherwise.
MAX_BATCHES = 1000
MAX_ATTEMPTS = 8


class Request(BaseModel, frozen=True):
    """How a run was asked for."""

    kind: Literal["refresh", "backfill"] = "refresh"
    dry_run: bool = False
    force: bool = False  # go on past max_rejected and max_removed
    unattended: bool = False  # started by a schedule
    asked_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1  # counts the runs that had to start again
    label: str = ""  # the scheduler's own name for the run, which it may use again


class Settings(Record, frozen=True):
    """Frozen by scan, so that editing the dataset file cannot change a run that has begun."""

    request: Request
    dataset: Dataset
    source_root: str = ""  # the folder that file names are relative to
    scanned_at: datetime
    parent: int | None
    reads_parquet: bool
    checkpoint: Checkpoint
    made_with: Provenance
    columns: Columns


class _Batches(Record, frozen=True):
    count: int
    items: int
    sizes: tuple[int, ...] = ()


class _Abandoned(Record, frozen=True):
    reason: str


def new_run_id(now: datetime) -> str:
    return f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(6)}"


@dataclass
class Run:
    id: str
    store: Backend
    settings: Settings
    opener: Opener
    progress: Progress

    @classmethod
    def open(cls, output: str, run_id: str, opener: Opener, progress: Progress) -> Self:
        store = opener(output)
        return cls(run_id, store, Settings.load(store, f"{FOLDER}{run_id}/settings.json"), opener, progress)

    @property
    def dataset(self) -> Dataset:
        return self.settings.dataset

    @property
    def features(self) -> Features:
        return Features(self.store)

    @property
    def versions(self) -> Versions:
        return Versions(self.store)

    @cached_property
    def planner(self) -> Planner:
        return self.dataset.recipe.planner(self.dataset, self.settings.checkpoint)

    @cached_property
    def source(self) -> SourceFiles:
        root = self.settings.source_root or self.dataset.source
        return SourceFiles(root, self.dataset.manifest.allow, self.dataset.output, self.opener)

    @cached_property
    def parent(self) -> Version | None:
        return None if self.settings.parent is None else self.versions.read(self.settings.parent)

    @cached_property
    def parent_samples(self) -> list[Sample]:
        """Empty if their table is damaged. The run then writes every shard again, and so mends the dataset."""
        try:
            return self.versions.samples(self.parent) if self.parent else []
        except (DataError, Missing):
            return []

    @cached_property
    def reusable(self) -> list[tuple[Shard, list[Sample]]]:
        """The parent's shards that this run may keep: those that are intact, in today's schema and within the cap."""
        if self.parent is None or self.parent.columns != self.settings.columns or not self.parent_samples:
            return []
        sound = intact(self.store, self.parent.shards)
        return [
            (shard, rows)
            for shard, rows in self.parent.rows_by_shard(self.parent_samples)
            if shard in sound and (shard.bytes <= self.dataset.shard_size or shard.rows == 1)
        ]

    def inventory(self) -> Inventory:
        found = self.features.inventory(used.fingerprint for used in self.settings.made_with.encoders.values())
        patience = self.dataset.decode_timeout
        found.rejected = {name for name in found.rejected if self.features.rejection(name).holds_with(patience)}
        return found

    @cached_property
    def lease(self) -> RunLease:
        return RunLease(self.store, self.id)

    @contextmanager
    def lease_released_on_error(self) -> Iterator[None]:
        """Keeps clean-ups away. After a step that succeeds, the lease stays for the next."""
        try:
            self.lease.hold()
            yield
        except BaseException:
            self.lease.release()
            raise

    def advance(self, step: str, count: int = 1) -> None:
        self.lease.hold()
        self.progress.advance(step, count)

    def abandon(self, reason: StartAgain) -> None:
        """Tell the run's other processes that it must start again."""
        self.progress.tell(f"{reason} The run will start again.")
        self.save("abandoned", _Abandoned(reason=str(reason)))

    def abandoned(self) -> str | None:
        found = self.find("abandoned", _Abandoned)
        return found.reason if found else None

    def key(self, name: str) -> str:
        return f"{FOLDER}{self.id}/{name}"

    def save(self, name: str, record: Record) -> None:
        self.store.write(self.key(f"{name}.json"), record.dump())

    def load(self, name: str, kind: type[R]) -> R:
        return kind.load(self.store, self.key(f"{name}.json"))

    def find(self, name: str, kind: type[R]) -> R | None:
        try:
            return self.load(name, kind)
        except Missing:
            return None

    def save_table(self, name: str, kind: type[tables.T], items: Sequence[tables.T]) -> None:
        self.store.write(self.key(f"{name}.parquet"), tables.dump(kind, items))

    def load_table(self, name: str, kind: type[tables.T]) -> list[tables.T]:
        key = self.key(f"{name}.parquet")
        return tables.parse(kind, self.store.read(key), self.store.url_of(key))

    def save_batches(self, step: str, kind: type[tables.T], batches: Sequence[Sequence[tables.T]]) -> None:
        """Freeze a mapped step's work. Batch 3 of the step is then the table "<step>/3"."""
        for index, batch in enumerate(batches):
            self.save_table(f"{step}/{index}", kind, batch)
        sizes = tuple(map(len, batches))
        self.save(f"{step}/batches", _Batches(count=len(sizes), items=sum(sizes), sizes=sizes))

    def batches(self, step: str) -> range:
        return range(self.load(f"{step}/batches", _Batches).count)

    def batch_sizes(self, step: str) -> tuple[int, ...]:
        return self.load(f"{step}/batches", _Batches).sizes

    def items(self, step: str) -> int:
        return self.load(f"{step}/batches", _Batches).items


def cut(items: Sequence[T], cost: Callable[[T], float], target: float) -> list[list[T]]:
    """Consecutive batches of similar cost, near `target` unless that would make too many."""
    costs = [cost(item) for item in items]
    total = sum(costs)
    count = min(math.ceil(total / target), MAX_BATCHES)
    batches: list[list[T]] = [[] for _ in range(count)]
    spent = 0.0
    for item, its_cost in zip(items, costs, strict=True):
        batches[min(int((spent + its_cost / 2) * count / total), count - 1)].append(item)
        spent += its_cost
    return [batch for batch in batches if batch]
