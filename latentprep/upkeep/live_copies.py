"""Local copies of shards that have only the live rows, since FastVideo reads every row that it finds."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.hashing import file_sha256
from latentprep.store.backend import Backend
from latentprep.store.records import Record
from latentprep.store.shards import RowFile, Shard, write_rows


class Copy(NamedTuple):
    """A file in a local folder, which has the live rows of a shard."""

    shard: Shard
    file: Shard
    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / self.file.name


class _Note(Record, frozen=True):
    """Says which shard a file in the staging folder was cut from, so that an interrupted pull goes on from it."""

    shard: Shard
    file: Shard


class Copier:
    """Fills a staging folder. It downloads a shard only if no earlier copy has all the rows that are live now."""

    def __init__(self, store: Backend, staging: Path, earlier: Iterable[Copy]) -> None:
        self._store, self._staging = store, staging
        self._earlier: dict[str, list[Copy]] = defaultdict(list)
        for copy in earlier:
            self._earlier[copy.shard.key].append(copy)

    def copy(self, shard: Shard) -> tuple[Shard, bool]:
        """Gives the file that has the shard's live rows, and whether the shard had to be downloaded."""
        (self._staging / shard.bucket).mkdir(exist_ok=True)
        whole = shard.model_copy(update={"rows": shard.rows_in_file, "dead": ()})
        downloaded, note = Copy(whole, whole, self._staging), self._staging / f"{shard.name}.json"
        copies = [downloaded, *self._earlier.get(shard.key, ())]
        with suppress(FileNotFoundError, DataError):
            noted = _Note.parse(note.read_bytes(), str(note))
            copies.insert(0, Copy(noted.shard, noted.file, self._staging))
        usable = [copy for copy in copies if set(copy.shard.dead) <= set(shard.dead)]
        usable.sort(key=lambda copy: copy.shard.rows)  # the nearest first
        found = next((copy for copy in usable if is_whole(copy.path, copy.file)), None)
        source = found or self._download(downloaded)
        if source.shard.dead == shard.dead:
            self._link(source)
            return source.file, found is None
        file = self._cut(source, shard)
        note.write_bytes(_Note(shard=shard, file=file).dump())
        if source.folder == self._staging:
            source.path.unlink()
        return file, found is None

    def _download(self, copy: Copy) -> Copy:
        copy.path.unlink(missing_ok=True)
        advice = "`latentprep mend` writes it again."
        try:
            self._store.download(copy.shard.key, copy.path)
        except Missing as error:
            raise Missing(f"{error} {advice}") from error
        if not is_whole(copy.path, copy.file):
            copy.path.unlink()
            where = self._store.url_of(copy.shard.key)
            raise DataError(f"{where} is damaged: its SHA-256 is not the one in its name. {advice}")
        return copy

    def _link(self, source: Copy) -> None:
        if (path := self._staging / source.file.name) != source.path:
            path.unlink(missing_ok=True)
            try:
                path.hardlink_to(source.path)  # not a symbolic link: FastVideo resolves those
            except OSError:
                shutil.copyfile(source.path, path)

    def _cut(self, source: Copy, shard: Shard) -> Shard:
        path = self._staging / f"{shard.name}.cut"
        with RowFile(source.path) as rows:
            assert rows.columns, "its SHA-256 shows that we wrote it"
            numbers = (number for number, row in enumerate(source.shard.live) if row not in shard.dead)
            count = write_rows(path, rows.columns, map(rows.row, numbers))
        file = Shard(bucket=shard.bucket, sha256=file_sha256(path), rows=count, bytes=path.stat().st_size)
        path.replace(self._staging / file.name)
        return file


def is_whole(path: Path, file: Shard) -> bool:
    return path.is_file() and file_sha256(path) == file.sha256
