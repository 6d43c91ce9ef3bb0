"""A source's files by name: relative to its root, or absolute in a place that the dataset file allows."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from posixpath import join, normpath

from latentprep.schema.errors import Missing, Rejected
from latentprep.sources.file_table import FileTable
from latentprep.sources.names import legible
from latentprep.store.backend import Backend, Entry
from latentprep.store.locations import Opener


class SourceFiles:
    def __init__(self, root: str, allowed: Sequence[str], output: str, opener: Opener) -> None:
        self.root, self._allowed, self._output = opener(root), [opener(place) for place in allowed], output

    @cached_property
    def listed(self) -> FileTable:
        """Only what is listed here is ever opened, so no path in a manifest can lead anywhere else."""
        output = f"{self._output}/"
        inside = (entry for entry in self.root.list() if not self.root.url_of(entry.key).startswith(output))
        elsewhere = (entry._replace(key=place.url_of(entry.key)) for place in self._allowed for entry in place.list())
        table = FileTable(inside, elsewhere, self._own_name)
        for place in (self.root, *self._allowed):
            for link, folder in place.links.repeated.items():
                table.add_to_digest(legible(link), legible(folder))
        return table

    def _own_name(self, name: str) -> str:
        place, key = self._place_of(name)
        return name.removesuffix(key) + place.links.own_key(key) if place.links.repeated else name

    def _place_of(self, name: str) -> tuple[Backend, str]:
        """Gives where the file is, and its key there."""
        for place in self._allowed:
            if name.startswith(place.url_of("")):
                return place, name.removeprefix(place.url_of(""))
        return self.root, name

    def size(self, name: str) -> int:
        return self._entry(name).size

    def stamp(self, name: str) -> str:
        return self._entry(name).stamp

    def _entry(self, name: str) -> Entry:
        if (entry := self.listed.entry(name)) is None:
            raise Missing(f"{self.url_of(name)} does not exist.")
        return entry

    def local_file(self, name: str) -> AbstractContextManager[Path]:
        place, key = self._place_of(name)
        return place.local_file(key)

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
            return re.sub(r"(?<=://)[^/]*@|[?#].*", "", path)  # less a password or a signature
        scheme = "s3://" if path.startswith("s3://") else ""
        location = scheme + normpath(re.sub("^[^/]*@", "", path[5:]) if scheme else path)
        if location.startswith("/") and not self._permits(location) and "\0" not in location:
            # Our own places are spelt with their links resolved.
            resolved = str(Path(location).parent.resolve() / Path(location).name)
            location = resolved if self._permits(resolved) else location
        return "" if location == self.root.url else location.removeprefix(self.root.url_of(""))

    def find(self, name: str) -> str:
        """Gives the name as the listing spells it, or raises Rejected."""
        if len(found := self.listed.spellings.find(name) or self.listed.with_a_suffix(name)) == 1:
            return found[0]
        if found:
            raise Rejected("missing", f"It could be {found[0]} or {found[1]}. Spell it as the file does.")
        if _is_absolute(name) and not self._permits(name):
            advice = "Move it there, or add its folder or S3 prefix to manifest.allow."
            raise Rejected("outside", f"It is not under {self.root.url}. {advice}")
        raise Rejected("missing", "There is no such file. Paths start at the manifest's folder.")

    def _permits(self, location: str) -> bool:
        return any(f"{location}/".startswith(place.url_of("")) for place in (self.root, *self._allowed))


def _is_absolute(path: str) -> bool:
    return re.match(r"/|[A-Za-z]:/|[A-Za-z][\w+.-]*://", path) is not None
