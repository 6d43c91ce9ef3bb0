"""Lists a local folder. Links are followed, since sources are often made of them, but each folder is walked once."""

import heapq
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


@dataclass
class Links:
    """The links that the last listing could not follow, or had no need to."""

    repeated: dict[str, str] = field(default_factory=dict)  # further ways to a folder, each with the folder's own key
    dead: set[str] = field(default_factory=set)  # those that lead nowhere, or back to themselves

    def own_key(self, key: str) -> str:
        """Gives the key under which a file is listed, if this one leads to it by further ways."""
        *folders, name = key.split("/")
        reached = ""
        for folder in folders:
            reached = self.repeated.get(f"{reached}{folder}/", f"{reached}{folder}/")
        return reached + name


class _Way(NamedTuple):
    """A path to a folder. Of several to the same one, the first in this order gives the folder its name."""

    is_hidden: bool  # the files would be passed over under this name
    links: int
    key: str
    path: str  # with its links resolved, since the system follows only so many in one path


def walk(root: Path, folder: str, links: Links) -> Iterator[tuple[str, os.stat_result]]:
    """Gives the key and status of each file under `folder`. It adds to `links` as it goes."""
    ways, names = [_Way(False, 0, folder, os.path.realpath(root / folder))], dict[str, str]()
    while ways:
        way = heapq.heappop(ways)
        if (name := names.setdefault(way.path, way.key)) != way.key:
            links.repeated[way.key] = name
            continue
        with suppress(FileNotFoundError), os.scandir(way.path) as children:  # it may be removed while we list
            for child in children:
                is_link = child.is_symlink()
                if is_dead := is_link and not Path(child).exists():
                    links.dead.add(way.key + child.name)
                if is_dead or child.is_file():  # a dead link is listed too, so that it is reported and not lost
                    with suppress(FileNotFoundError):
                        yield way.key + child.name, child.stat(follow_symlinks=not is_dead)
                elif child.is_dir() and not _is_the_systems_own(child):
                    is_hidden, key = way.is_hidden or child.name.startswith("."), f"{way.key}{child.name}/"
                    path = os.path.realpath(child) if is_link else child.path
                    heapq.heappush(ways, _Way(is_hidden, way.links + is_link, key, path))


def _is_the_systems_own(folder: os.DirEntry[str]) -> bool:
    """Such as those at the top of a volume."""
    return folder.name.startswith((".", "lost+found")) and not os.access(folder, os.R_OK)
