"""Whether shards are still as they were written, found out with one listing and as little reading as will do."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property

from rich.filesize import decimal

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.hashing import file_sha256
from latentprep.schema.progress import Progress
from latentprep.store.backend import THREADS, Backend, Entry, Overlay
from latentprep.store.index import Index, Stamped
from latentprep.store.parallel import ahead
from latentprep.store.ranges import Footer
from latentprep.store.shards import AT_ONCE, FOLDER, Shard, sha256_in


class Soundness:
    """The store as it is at the first question. index/ remembers the stamp that each sound shard had."""

    def __init__(self, store: Backend, progress: Progress | None = None) -> None:
        self._store, self._progress = store, progress or Progress()
        self._index = Index(store, "shards", Stamped)
        self._damaged: set[str] = set()

    @cached_property
    def _listed(self) -> dict[str, Entry]:
        return {entry.key: entry for entry in self._store.list(FOLDER)}

    @cached_property
    def _stamps(self) -> dict[str, str]:
        return {known.file_name: known.stamp for known in self._index.known}

    def of_shards(self, shards: Iterable[Shard], published_at: datetime | None = None) -> set[str]:
        return self.of({shard.key: shard.bytes for shard in shards}, published_at)

    def of(self, sizes: Mapping[str, int], published_at: datetime | None = None) -> set[str]:
        """Picks the sound ones among shards that are given as sizes by key.

        One whose stamp has changed is hashed. One that the index does not know needs only its footer read, if it has
        not been written to since `published_at`, by when it had passed the checks. A dry run asks no more of any.
        """
        present = [entry for key in sizes if (entry := self._listed.get(key)) and key not in self._damaged]
        doubtful = [entry for entry in present if self._stamps.get(entry.key) != entry.stamp]
        self._damaged.update(entry.key for entry in doubtful if entry.size != sizes[entry.key])
        by_footer, by_hash = list[Entry](), list[Entry]()
        for entry in (entry for entry in doubtful if entry.key not in self._damaged):
            is_old = published_at is not None and entry.modified <= published_at.timestamp()
            is_trusted = entry.key not in self._stamps and (is_old or isinstance(self._store, Overlay))
            (by_footer if is_trusted else by_hash).append(entry)
        if by_footer:
            self._progress.tell(f"Reading the footers of shards that index/ does not know: {len(by_footer):,}.")
        if by_hash:
            amount = f"{len(by_hash):,} ({decimal(sum(entry.size for entry in by_hash))})"
            self._progress.tell(f"Reading shards that were copied or changed since they were checked: {amount}.")
        verdicts = [*ahead(self._has_footer, by_footer, THREADS), *ahead(self._has_hash, by_hash, AT_ONCE)]
        passed = {}
        for entry, is_sound in zip([*by_footer, *by_hash], verdicts, strict=True):
            if is_sound:
                passed[entry.key] = entry.stamp
            else:
                self._damaged.add(entry.key)
        self.remember(passed)
        return {entry.key for entry in present} - self._damaged

    def remember(self, stamps: Mapping[str, str]) -> None:
        """Takes the stamps, by key, of shards that have just been read and found sound."""
        if stamps:
            self._stamps.update(stamps)
            self._index.write(Stamped(key, stamp) for key, stamp in self._stamps.items() if key in self._listed)

    def doubt(self, keys: Iterable[str]) -> None:
        """Has the next run hash these shards, whatever their stamps."""
        self.remember(dict.fromkeys(keys, "doubted"))

    def _has_footer(self, entry: Entry) -> bool:
        try:
            Footer.fetch(self._store, entry.key, entry.size).parse()
        except (DataError, Missing):
            return False
        return True

    def _has_hash(self, entry: Entry) -> bool:
        try:
            with self._store.local_file(entry.key) as path:
                return file_sha256(path) == sha256_in(entry.key)
        except Missing:
            return False
