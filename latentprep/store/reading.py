"""One version, read alike from a dataset's output and from a pulled folder, with no dataset file and no source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.samples import Notice, Sample
from latentprep.store.backend import Backend
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.shards import Shard
from latentprep.store.uses import uses_of
from latentprep.store.version_file import MARKER, REJECTIONS, WARNINGS, PulledVersion, Version
from latentprep.store.versions import Versions

_OF_A_SAMPLE = ("id", "file_name", "caption", "media_type", "width", "height", "num_frames", "fps")


def pulled_in(store: Backend, number: int | None) -> PulledVersion:
    """Gives the version that a pulled folder holds, which must be `number` if that is given."""
    version = PulledVersion.load(store, MARKER)
    if number not in (None, version.number):
        raise SettingsError(f"{store.url} holds version {version.number}, not {number}. Pull that one.")
    return version


class StoredVersion:
    def __init__(self, store: Backend, number: int | None) -> None:
        self.store, self._versions = store, Versions(store)
        self.is_pulled = not self._versions.numbers() and bool(store.stat(MARKER))
        self.version: Version = pulled_in(store, number) if self.is_pulled else self._versions.get(number)
        # The files of rows, by their keys in this place.
        if isinstance(self.version, PulledVersion):
            self._files = {file.name: file for _, file in self.version.shards_and_files}
        else:
            self._files = {shard.key: shard for shard in self.version.shards}
        self.bytes = sum(file.bytes for file in self._files.values())

    def rejections(self) -> list[Notice] | None:
        """Gives None for a pulled folder that has no copy of them, as those of release 0.1 have not."""
        return self._notices(self.version.rejections, REJECTIONS)

    def warnings(self) -> list[Notice] | None:
        return self._notices(self.version.warnings, WARNINGS)

    def samples(self) -> Iterator[Sample]:
        """A pulled folder has no table of them, so its samples have only what the rows say, and no features."""
        return self._from_rows() if self.is_pulled else self._versions.samples(self.version)

    def row_of(self, sample: Sample) -> dict[str, Any]:
        with self._opened(sample.shard, self._files[sample.shard]) as file:
            return file.row(sample.row)

    def _notices(self, key: str, copy: str) -> list[Notice] | None:
        if self.is_pulled and not self.store.stat(copy):
            return None
        return list(self._versions.read_table(Notice, key, copy if self.is_pulled else None))

    def _from_rows(self) -> Iterator[Sample]:
        columns = [name for name in _OF_A_SAMPLE if name in self.version.columns.layout]
        uses = uses_of(self.store, self.version)
        each_use = zip(uses.splits.tolist(), uses.repeats.tolist(), strict=True)
        for key, shard in self._files.items():
            with self._opened(key, shard) as file:
                rows = list(file.values(columns))
            for number, (split, repeats) in zip(shard.live, each_use, strict=False):
                sample = Sample(**rows[number], start=_start_in(rows[number]["id"]), group=shard.bucket)
                yield replace(sample, shard=key, row=number, split=uses.names[split], repeats=repeats)

    @contextmanager
    def _opened(self, key: str, shard: Shard) -> Iterator[RangedFile]:
        try:
            yield RangedFile(self.store, key, shard.bytes, Footer.fetch(self.store, key, shard.bytes).parse())
        except (DataError, Missing) as error:
            cure = "Pull it again." if self.is_pulled else "`latentprep mend` writes it again."
            raise DataError(f"{self.store.url_of(key)} is damaged or missing ({error}). {cure}") from error


def _start_in(sample_id: str) -> float:
    """Reads a window's start from an id such as a.mp4@1500#0. An imported row's id may have none."""
    milliseconds = sample_id.rpartition("@")[2].partition("#")[0] if "@" in sample_id else ""
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else 0.0
