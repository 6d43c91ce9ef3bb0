"""A source's files by name: relative to its root, or absolute in a place that the dataset file allows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from posixpath import basename, dirname, join, normpath

from latentprep.schema.errors import Missing, Rejected
from latentprep.sources.archives import Archives
from latentprep.sources.file_table import FileTable
from latentprep.sources.names import legible, without_secrets
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.locations import Opener
from latentprep.store.parallel import ahead


class SourceFiles:
    def __init__(
        self,
        root: str,
        allowed: Sequence[str],
        output: str,
        opener: Opener,
        archives: Archives | None = None,
        only: str | None = None,
        manifest: str | None = None,
    ) -> None:
        """With `only`, the root has just that file. `manifest` is the location of one that may lie anywhere."""
        self.root, self._allowed, self._output = opener(root), [opener(place) for place in allowed], output
        self._archives, self._only, self._opener = archives, only, opener
        self._paths_start = "the manifest's folder" if manifest is None else root
        self._manifest = None if manifest is None or self._permits(manifest) else manifest

    @cached_property
    def listed(self) -> FileTable:
        """Only what is listed here is ever opened, so no path in a manifest can lead anywhere else."""
        output = f"{self._output}/"
        entries = filter(None, [self.root.stat(self._only)]) if self._only else self.root.list()
        inside = (entry for entry in entries if not self.root.url_of(entry.key).startswith(output))
        elsewhere = (entry._replace(key=place.url_of(entry.key)) for place in self._allowed for entry in place.list())
        table = FileTable(inside, chain(elsewhere, self._lone_manifest()), self._own_name)
        for place in (self.root, *self._allowed):
            for link, folder in place.links.repeated.items():
                table.add_to_digest(legible(link), legible(folder))
        return table

    def _lone_manifest(self) -> Iterator[Entry]:
        if self._manifest:
            place, key = self._place_of(self._manifest)
            yield from (entry._replace(key=self._manifest) for entry in filter(None, [place.stat(key)]))

    def open_shards(self) -> dict[str, str]:
        """Adds the members of the root's tar files to the listing. Gives what is wrong with any of those, by name."""
        assert self._archives
        shards, faults = list(self.listed.shards()), {}
        for shard, members in zip(
            shards, ahead(partial(self._archives.members, self.root), shards, THREADS), strict=True
        ):
            named = (each for each in members.values() if each.file_name)
            self.listed.add_members(shard, (Entry(f"{shard.key}/{m.file_name}", m.size, 0, m.stamp) for m in named))
            if members[""].fault:
                faults[shard.key] = members[""].fault
        return faults

    def _own_name(self, name: str) -> str:
        place, key = self._place_of(name)
        return name.removesuffix(key) + place.links.own_key(key) if place.links.repeated else name

    def _place_of(self, name: str) -> tuple[Backend, str]:
        """Gives where the file is, and its key there."""
        if name == self._manifest:
            return self._opener(dirname(name)), basename(name)
        for place in self._allowed:
            if name.startswith(place.url_of("")):
                return place, name.removeprefix(place.url_of(""))
        return self.root, name

    def has(self, name: str) -> bool:
        """Whether the file is there, even if it is in a tar file that has not been opened."""
        place, key = self._place_of(name)
        if self._archives and name not in self.listed and (shard := self._archives.shard_of(place, key)):
            return key[len(shard.key) + 1 :] in self._archives.members(place, shard)
        return name in self.listed

    def size(self, name: str) -> int:
        return self._entry(name).size

    def stamp(self, name: str) -> str:
        return self._entry(name if name in self.listed else self.holder_of(name)).stamp

    def _entry(self, name: str) -> Entry:
        if (entry := self.listed.entry(name)) is None:
            raise Missing(f"{self.url_of(name)} does not exist.")
        return entry

    def local_file(self, name: str) -> AbstractContextManager[Path]:
        place, key = self._place_of(name)
        if self._archives and (shard := self._archives.shard_of(place, key)):
            return self._archives.local_file(place, shard, key)
        return place.local_file(key)

    def read(self, name: str) -> bytes:
        place, key = self._place_of(name)
        if self._archives and (shard := self._archives.shard_of(place, key)):
            return b"".join(self._archives.pieces(place, shard, key))
        return place.read(key)

    def holder_of(self, name: str) -> str:
        """Names the tar file that a member is in. Any other file holds itself."""
        place, key = self._place_of(name)
        shard = self._archives and self._archives.shard_of(place, key)
        return name.removesuffix(key) + shard.key if shard else name

    @property
    def places(self) -> list[str]:
        return [place.url for place in (self.root, *self._allowed)]

    def url_of(self, name: str) -> str:
        return name if _is_absolute(name) else self.root.url_of(name)

    def name_for(self, path: str, folder: str = "") -> str:
        """The name that a manifest's path stands for, whether or not there is such a file. `folder` is a name too."""
        if (literal := join(folder, path)) in self.listed and not literal.startswith(("/", "s3://")):
            return literal
        path = path.strip().replace("\\", "/")
        if not _is_absolute(path):
            path = join(self.url_of(folder), path)
        if "://" in path and not path.startswith("s3://"):
            return without_secrets(path)
        scheme = "s3://" if path.startswith("s3://") else ""
        location = scheme + normpath(re.sub("^[^/]*@", "", path[5:]) if scheme else path)
        if location.startswith("/") and not self._permits(location) and "\0" not in location:
            # Our own places are spelt with their links resolved.
            resolved = str(Path(location).parent.resolve() / Path(location).name)
            location = resolved if self._permits(resolved) else location
        return "" if location == self.root.url else location.removeprefix(self.root.url_of(""))

    def find(self, name: str) -> str:
        """Gives the name as the listing spells it, or raises Rejected."""
        own = self._own_name(name)
        found = self.listed.spellings.find(own) or self.listed.with_a_suffix(own)
        if own != name:  # it keeps the way by which it was named
            found = [join(dirname(name), basename(each)) for each in found if dirname(each) == dirname(own)]
        if len(found) == 1:
            return found[0]
        if found:
            raise Rejected("missing", f"It could be {found[0]} or {found[1]}. Spell it as the file does.")
        if _is_absolute(name) and not self._permits(name):
            advice = "Move it there, or add its folder or S3 prefix to manifest.allow."
            raise Rejected("outside", f"It is not under {self.root.url}. {advice}")
        raise Rejected("missing", f"There is no such file. Paths start at {self._paths_start}.")

    def _permits(self, location: str) -> bool:
        return any(f"{location}/".startswith(place.url_of("")) for place in (self.root, *self._allowed))


def _is_absolute(path: str) -> bool:
    return re.match(r"/|[A-Za-z]:/|[A-Za-z][\w+.-]*://", path) is not None
