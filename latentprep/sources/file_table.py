"""The listing of a source, as a table on local disk that can be asked about names."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from posixpath import splitext
from typing import Literal

from latentprep.sources.companions import folder_of_others
from latentprep.sources.names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Names, is_hidden, legible
from latentprep.store.backend import Entry
from latentprep.store.scratch import Scratch

Kind = Literal["video", "image", "text", "other", "hidden", "aside", "shard"]
_KINDS: dict[str, Kind] = dict.fromkeys(VIDEO_SUFFIXES, "video")
_KINDS |= dict.fromkeys(IMAGE_SUFFIXES, "image")
_KINDS |= dict.fromkeys([".txt", ".caption", ".captions", ".cap"], "text")


class FileTable:
    """`db` has the table `files`. A name that is not UTF-8 is kept escaped, and is not `legible`.

    The files that are `inside` are under the source's root. The others are in a place that manifest.allow names.
    One that is in another program's folder is of the kind `aside`, and has that folder's pattern for a suffix.
    A folder that links also lead to is listed once. `own_name` gives a file's listed name for any other that it has.
    """

    def __init__(self, inside: Iterable[Entry], elsewhere: Iterable[Entry], own_name: Callable[[str], str]) -> None:
        self._own_name = own_name
        self._listed = Scratch("CREATE TABLE files (name TEXT, stem TEXT, suffix, kind, size, stamp, legible, inside)")
        self._sum = 0
        self._listed.run_for_each(_INSERT, self._rows(inside, True))
        self._listed.run_for_each(_INSERT, self._rows(elsewhere, False))
        self.entry = lru_cache(32)(self._entry)  # a manifest's record asks about its files several times

    def add_members(self, shard: Entry, members: Iterable[Entry]) -> None:
        """Puts a tar file's members in its place. They follow from its stamp, so the digest stays as it is."""
        before = self._sum
        self._listed.run_for_each(_INSERT, self._rows(members, True))
        self.db.run("UPDATE files SET kind = 'shard' WHERE name = ?", shard.key)
        self._sum = before
        self.entry.cache_clear()
        for stale in ("spellings", "_stems"):
            vars(self).pop(stale, None)

    def shards(self) -> Iterator[Entry]:
        """Gives the tar files inside that have not been opened, in order."""
        query = "SELECT name, size, 0, stamp FROM files WHERE inside AND legible AND kind = 'other' AND suffix = '.tar'"
        return (Entry(*row) for row in self._listed.rows(f"{query} ORDER BY name"))

    def _rows(self, entries: Iterable[Entry], inside: bool) -> Iterator[tuple[object, ...]]:
        for key, size, _, stamp in entries:
            name = key if key.isascii() else legible(key)
            stem, suffix = splitext(name)
            kind, suffix = "hidden" if is_hidden(name) else _KINDS.get(suffix.lower(), "other"), suffix.lower()
            if kind != "hidden" and (pattern := folder_of_others(name)):
                kind, suffix = "aside", pattern
            self.add_to_digest(name, stamp)
            yield name, stem, suffix, kind, size, stamp, name == key, inside

    def add_to_digest(self, *parts: str) -> None:
        self._sum += int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest())

    @property
    def digest(self) -> str:
        """Changes with any file's name or stamp. It is a sum, so the order of the listing does not matter."""
        return f"{self._sum:x}"

    @cached_property
    def db(self) -> Scratch:
        self._listed.run("CREATE INDEX by_name ON files (name)")
        self._listed.run("CREATE INDEX by_stem ON files (stem, kind)")
        return self._listed

    @cached_property
    def spellings(self) -> Names:
        return Names(self.__contains__, lambda: (name for (name,) in self.db.rows(_LEGIBLE)))

    def with_a_suffix(self, stem: str) -> list[str]:
        """Names the videos and images that a path without a suffix could stand for."""
        return [name for found in self._stems.find(stem) for (name,) in self.db.rows(_MEDIA_OF_STEM, found)]

    @cached_property
    def _stems(self) -> Names:
        every = "SELECT DISTINCT stem FROM files WHERE legible AND kind IN ('video', 'image')"
        return Names(
            lambda stem: bool(self.db.value(_MEDIA_OF_STEM, legible(stem))),
            lambda: (stem for (stem,) in self.db.rows(every)),
        )

    def __contains__(self, name: str) -> bool:
        return self.entry(name) is not None

    def _entry(self, name: str) -> Entry | None:
        query = "SELECT size, stamp FROM files WHERE name = ? AND legible"
        found = self.db.run(query, legible(self._own_name(name))).fetchone()
        return Entry(name, found[0], 0, found[1]) if found else None

    def is_empty(self) -> bool:
        return not self._listed.value("SELECT 1 FROM files WHERE inside")

    def count(self, kind: Kind) -> int:
        return int(self._listed.value("SELECT count(*) FROM files WHERE inside AND kind = ?", kind))

    def media(self) -> Iterator[str]:
        """Names the videos and images inside, in order."""
        query = "SELECT name FROM files WHERE inside AND kind IN ('video', 'image') ORDER BY name"
        return (name for (name,) in self.db.rows(query))

    def apart_from_media(self, suffixes: Iterable[str]) -> Iterator[str]:
        """Names the files inside that have one of these suffixes, and are named after no video or image, in order."""
        suffixes = list(suffixes)
        query = f"""
            SELECT name FROM files
            WHERE inside AND legible AND kind != 'hidden' AND suffix IN ({", ".join("?" * len(suffixes))})
                AND NOT {_HAS_MEDIA} AND NOT {_HAS_NAMESAKE}
            ORDER BY +name"""
        return (name for (name,) in self.db.rows(query, *suffixes))

    def first_sidecar(self) -> str | None:
        """Names a .txt file with the stem of a video or an image. No other caption file rivals a manifest."""
        query = f"SELECT name FROM files WHERE inside AND kind = 'text' AND suffix = '.txt' AND {_HAS_MEDIA}"
        name: str | None = self.db.value(query)
        return name

    def has_caption_files(self) -> bool:
        named_after_media = f"({_HAS_MEDIA} OR {_HAS_NAMESAKE})"
        return bool(self.db.value(f"SELECT 1 FROM files WHERE inside AND kind = 'text' AND {named_after_media}"))

    def parquet(self) -> Iterator[tuple[str, str]]:
        """Gives the names and stamps of the parquet files inside, in order."""
        return self._listed.rows(
            "SELECT name, stamp FROM files WHERE inside AND kind = 'other' AND name GLOB '*.parquet' ORDER BY name"
        )


_INSERT = "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_LEGIBLE = "SELECT name FROM files WHERE legible"
_HAS_NAMESAKE = "EXISTS (SELECT 1 FROM files AS media WHERE media.name = files.stem AND kind IN ('video', 'image'))"
_MEDIA_OF_STEM = "SELECT name FROM files WHERE stem = ? AND kind IN ('video', 'image') AND legible ORDER BY +name"
_HAS_MEDIA = "EXISTS (SELECT 1 FROM files AS media WHERE media.stem = files.stem AND media.kind IN ('video', 'image'))"
