"""WebDataset's tar shards, read in place: a member is a range of bytes, and has the name `shard.tar/member`."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from posixpath import normpath
from typing import Any

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.hashing import digest
from latentprep.sources.names import legible
from latentprep.store import tables
from latentprep.store.backend import Backend, Entry
from latentprep.store.index import Stamped
from latentprep.store.temporary import temporary_file

_READ_AHEAD = 32_768  # it mostly takes in a sample's caption, its JSON and the next clip's header at once
_PIECE = 32 << 20
_OPEN_SHARDS = 64


@dataclass(frozen=True, slots=True)
class Member(Stamped):
    """It has its shard's stamp. One with no name says what is wrong with the shard."""

    offset: int
    size: int
    fault: str = ""


class Archives:
    """A shard's table of members is kept under index/, so its headers are read once until it changes."""

    def __init__(self, store: Backend) -> None:
        self._store = store
        self._known = lru_cache(_OPEN_SHARDS)(self._members)
        self._stat = lru_cache(_OPEN_SHARDS)(lambda place, key: place.stat(key))

    def members(self, place: Backend, shard: Entry) -> dict[str, Member]:
        return self._known(place, shard._replace(modified=0))

    def shard_of(self, place: Backend, key: str) -> Entry | None:
        """Gives the shard that a key leads into, if it does. A folder may be named like one."""
        ends = (at + 4 for at in range(len(key)) if key[at : at + 5].lower() == ".tar/")
        return (
            next(filter(None, (self._stat(place, key[:end]) for end in ends)), None) if ".tar/" in key.lower() else None
        )

    def pieces(self, place: Backend, shard: Entry, key: str) -> Iterator[bytes]:
        if (member := self.members(place, shard).get(key[len(shard.key) + 1 :])) is None:
            raise Missing(f"{place.url_of(key)} does not exist.")
        for start in range(0, member.size, _PIECE):
            yield place.read_range(shard.key, member.offset + start, min(_PIECE, member.size - start))

    @contextmanager
    def local_file(self, place: Backend, shard: Entry, key: str) -> Iterator[Path]:
        with temporary_file() as path:
            with path.open("wb") as file:
                file.writelines(self.pieces(place, shard, key))
            yield path

    def _members(self, place: Backend, shard: Entry) -> dict[str, Member]:
        key = f"index/archives/{digest(place.url_of(shard.key))}.parquet"
        with suppress(Missing, DataError):
            known = {member.file_name: member for member in tables.load(self._store, key, Member)}
            if known[""].stamp == shard.stamp:
                return known
        found = _walk(place, shard)
        tables.save(self._store, key, Member, found.values())
        return found


def _walk(place: Backend, shard: Entry) -> dict[str, Member]:
    """Goes from header to header. As when a tar is unpacked, a later member replaces one of the same name."""
    found, fault = dict[str, Member](), ""
    file: Any = _Ranges(place, shard)
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            for info in archive:
                name, linked = _tidy(info.name), found.get(_tidy(info.linkname)) if info.islnk() else None
                if linked:
                    found[name] = Member(name, shard.stamp, linked.offset, linked.size)
                elif info.isreg() and not info.issparse() and info.offset_data + info.size <= shard.size:
                    found[name] = Member(name, shard.stamp, info.offset_data, info.size)
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes damage for the end
                raise tarfile.ReadError
    except tarfile.TarError:
        after = f"It is cut off or damaged after {len(found):,} members, so the rest are lost. Copy it again."
        fault = after if found else "It is not a plain tar file. If it is compressed, unpack it to one."
    return found | {"": Member("", shard.stamp, 0, 0, fault)}


def _tidy(name: str) -> str:
    return normpath(f"/{legible(name)}").lstrip("/")


class _Ranges:
    """As much of a file as tarfile needs."""

    def __init__(self, place: Backend, shard: Entry) -> None:
        self._place, self._shard = place, shard
        self._position, self._held_from, self._held = 0, 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        size = max(0, min(size, _PIECE, self._shard.size - self._position))
        if size and not 0 <= self._position - self._held_from <= len(self._held) - size:
            self._held_from = self._position
            self._held = self._place.read_range(self._shard.key, self._position, max(size, _READ_AHEAD))
        start, self._position = self._position - self._held_from, self._position + size
        return self._held[start : start + size]
