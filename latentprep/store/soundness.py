"""Whether shards are still as they were written, found out with one listing and as little reading as will do."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from rich.filesize import decimal

from latentprep.schema.errors import DataError, Missing, NoSpace
from latentprep.schema.hashing import file_sha256
from latentprep.schema.progress import Progress
from latentprep.store.backend import THREADS, Backend, Entry, Overlay
from latentprep.store.index import Index, Stamped
from latentprep.store.parallel import ahead
from latentprep.store.ranges import Footer
from latentprep.store.shards import AT_ONCE, FOLDER, Shard, sha256_in

# What the index has in place of a plain stamp, for a shard that was not hashed, or must be hashed again.
_BY_FOOTER, _DOUBTED = "footer:{}", "doubted"
_HASHED_AT_A_TIME = 500  # shards, after which the index is written


class Soundness:
    """The store as it is at the first question. index/ remembers the stamp that each sound shard had.

    One that is `strict` takes no footer for proof. It is for deleting the other copy of what a shard holds.
    """

    def __init__(
        self,
        store: Backend,
        progress: Progress | None = None,
        strict: bool = False,
        keep_alive: Callable[[], None] = lambda: None,
    ) -> None:
        self._store, self._progress, self._keep_alive = store, progress or Progress(), keep_alive
        self._is_dry_run = isinstance(store, Overlay)
        self._strict = strict and not self._is_dry_run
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
        by_footer, by_hash = list[Entry](), list[Entry]()
        for entry in filter(self._is_doubtful, present):
            is_old = published_at is not None and entry.modified <= published_at.timestamp()
            if entry.size != sizes[entry.key]:
                self._damaged.add(entry.key)
            elif entry.key not in self._stamps and not self._strict and (is_old or self._is_dry_run):
                by_footer.append(entry)
            else:
                by_hash.append(entry)
        if by_footer:
            self._progress.tell(f"Reading the footers of shards that index/ does not know: {len(by_footer):,}.")
            self._judge(by_footer, ahead(self._has_footer, by_footer, THREADS), _BY_FOOTER)
        if by_hash:
            amount = f"{len(by_hash):,} ({decimal(sum(entry.size for entry in by_hash))})"
            self._progress.tell(f"Reading shards whole, since they may have changed after their checks: {amount}.")
        for start in range(0, len(by_hash), _HASHED_AT_A_TIME):
            some = by_hash[start : start + _HASHED_AT_A_TIME]
            self._judge(some, ahead(self._has_hash, some, AT_ONCE), "{}")
        return {entry.key for entry in present} - self._damaged

    def _is_doubtful(self, entry: Entry) -> bool:
        known = self._stamps.get(entry.key)
        return known != entry.stamp and (self._strict or known != _BY_FOOTER.format(entry.stamp))

    def _judge(self, entries: list[Entry], verdicts: Iterable[bool], form: str) -> None:
        stamps = {}
        for entry, is_sound in zip(entries, verdicts, strict=True):
            self._keep_alive()
            stamps[entry.key] = form.format(entry.stamp) if is_sound else _DOUBTED
            if not is_sound:
                self._damaged.add(entry.key)
        self.remember(stamps)

    def remember(self, stamps: Mapping[str, str]) -> None:
        """Takes the stamps, by key, of shards that have just been read and found sound."""
        if stamps:
            self._stamps.update(stamps)
            with suppress(NoSpace):  # a clean-up must get on without the index
                self._index.write(Stamped(key, stamp) for key, stamp in self._stamps.items() if key in self._listed)

    def doubt(self, keys: Iterable[str]) -> None:
        """Has the next run hash these shards, whatever their stamps."""
        self.remember(dict.fromkeys(keys, _DOUBTED))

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
