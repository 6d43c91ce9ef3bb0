"""Where a shard's row holds a feature without loss. Such a row is as good as the feature's own file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from latentprep.schema.errors import DataError, Missing
from latentprep.store import tables
from latentprep.store.backend import Backend
from latentprep.store.scratch import Keyed

_DROPPED = "marks/dropped-features.parquet"


@dataclass(frozen=True, slots=True)
class Held:
    feature: str
    slot: str  # in that row's sample
    shard: str  # its key
    shard_bytes: int
    row: int


class Dropped:
    """The table of the features whose files a clean-up has deleted, each with a row that holds it.

    It saves a run from searching every kept version. Only a clean-up deletes shards, and it first writes this table
    anew from the kept versions. So the table never names a deleted shard, and if it is lost, a clean-up brings it back.
    """

    def __init__(self, store: Backend) -> None:
        self._store = store

    def __iter__(self) -> Iterator[Held]:
        with suppress(Missing, DataError):
            yield from tables.load(self._store, _DROPPED, Held)

    def write(self, held: Keyed[Held]) -> None:
        if held:
            tables.save(self._store, _DROPPED, Held, held)
        else:
            self._store.delete([_DROPPED])
