"""Features that shards hold without loss: which they are, and reading them back out of their rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.parquet as pq

from latentprep.formats import Rows
from latentprep.recipes import get_recipe, rows_of
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import DataError, Missing, StartAgain
from latentprep.schema.samples import Sample, encoder_of
from latentprep.store.backend import Backend
from latentprep.store.features import Features
from latentprep.store.held import Held
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.scratch import Spool
from latentprep.store.shards import columns_in
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions

if TYPE_CHECKING:
    import torch

_OPEN_SHARDS = 32


def exact_encoders(version: Version) -> set[str]:
    """Names the encoders whose outputs the version's rows hold without rounding."""
    stored, whole_numbers = version.columns.dtype, get_recipe(version.columns.recipe).whole_numbers
    used = version.made_with.encoders
    return {name for name in used if stored in ("float32", used[name].precision) or name in whole_numbers}


def held_by(store: Backend, version: Version, soundness: Soundness, wanted: Callable[[str], bool]) -> Iterator[Held]:
    """Gives the wanted features that the version's sound shards hold. One may come several times."""
    if not (exact := exact_encoders(version)):
        return
    sizes = {shard.key: shard.bytes for shard in version.shards}
    sound = soundness.of(sizes, version.published_at)
    for sample in Versions(store).sample_columns(version, ["features", "shard", "row"]):
        for slot, feature in sample["features"].items() if sample["shard"] in sound else ():
            if encoder_of(slot) in exact and wanted(feature):
                yield Held(feature, slot, sample["shard"], sizes[sample["shard"]], sample["row"])


def in_sound_shards(held: Spool[Held], soundness: Soundness) -> Iterator[Held]:
    sound = soundness.of({each.shard: each.shard_bytes for each in held})
    return (each for each in held if each.shard in sound)


class _ShardUnreadable(StartAgain):
    def __init__(self, store: Backend, key: str, error: Exception) -> None:
        super().__init__(f"{store.url_of(key)} holds features that have no file, and cannot be read: {error}")
        self.key = key


@contextmanager
def doubting_unreadable(store: Backend) -> Iterator[None]:
    """If a shard proves damaged although its stamp is the same, the run that starts again must not rely on it too."""
    try:
        yield
    except _ShardUnreadable as unreadable:
        Soundness(store).doubt([unreadable.key])
        raise


class _Opened(NamedTuple):
    metadata: pq.FileMetaData
    rows: Rows
    dtype: Dtype


class FeatureReader:
    """Reads features from their files, or from the rows that `held` names. It may be used from several threads."""

    def __init__(self, store: Backend, held: Mapping[str, Held]) -> None:
        self._store, self._files, self._held = store, Features(store), held
        self._opened = lru_cache(_OPEN_SHARDS)(self._open)

    def has(self, name: str) -> bool:
        return name in self._held or self._files.has(name)

    def of(self, sample: Sample) -> "dict[str, torch.Tensor]":
        """Reads all of a sample's features, by slot. A row that holds several of them is fetched once."""
        fetched: dict[tuple[str, int], dict[str, object]] = {}
        return {slot: self._read(name, fetched) for slot, name in sample.features.items()}

    def read(self, name: str) -> "torch.Tensor":
        """A tensor that comes from a row has the row's dtype, which may be wider than its encoder's."""
        return self._read(name, {})

    def read_held(self, held: Held) -> "torch.Tensor":
        return self._from_row(held, {})

    def size(self, held: Held) -> tuple[int, Dtype]:
        """Gives an upper bound on a held tensor's bytes, and the dtype of its shard. Only the footer is read."""
        metadata, rows, dtype = self._opened(held.shard, held.shard_bytes)
        column = metadata.schema.names.index(f"{rows.column_of(held.slot)}_bytes")
        return metadata.row_group(held.row).column(column).total_uncompressed_size, dtype

    def _read(self, name: str, fetched: dict[tuple[str, int], dict[str, object]]) -> "torch.Tensor":
        if (held := self._held.get(name)) is None:
            return self._files.read(name)
        return self._from_row(held, fetched)

    def _from_row(self, held: Held, fetched: dict[tuple[str, int], dict[str, object]]) -> "torch.Tensor":
        metadata, rows, _ = self._opened(held.shard, held.shard_bytes)
        try:
            if (place := (held.shard, held.row)) not in fetched:
                fetched[place] = RangedFile(self._store, held.shard, held.shard_bytes, metadata).row(held.row)
            return rows.feature(fetched[place], held.slot)
        except (DataError, Missing) as error:
            raise _ShardUnreadable(self._store, held.shard, error) from error

    def _open(self, key: str, size: int) -> _Opened:
        try:
            metadata = Footer.fetch(self._store, key, size).parse()
            if (columns := columns_in(metadata.metadata)) is None:
                raise DataError("its footer does not name its columns.")
        except (DataError, Missing) as error:
            raise _ShardUnreadable(self._store, key, error) from error
        return _Opened(metadata, rows_of(columns), columns.dtype)
