"""What a file's name says, and finding a file by a name that another system spelt."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cached_property
from posixpath import basename, splitext

from latentprep.schema.samples import TRAIN, VALIDATION
from latentprep.store.scratch import Scratch

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".flv", ".wmv", ".ogv", ".3gp", ".mxf"}
)
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".heic"})
# The names by which Hugging Face knows a split's folder.
SPLIT_FOLDERS = dict.fromkeys(["train", "training"], TRAIN)
SPLIT_FOLDERS |= dict.fromkeys(["validation", "valid", "val", "dev"], VALIDATION)
SPLIT_FOLDERS |= dict.fromkeys(["test", "testing", "eval", "evaluation"], "test")


def suffix_of(name: str) -> str:
    return splitext(name)[1].lower()


def stem_of(name: str) -> str:
    """Gives the name without its suffix, but with its folders."""
    return splitext(name)[0]


def split_by_folder(name: str) -> str:
    """Hugging Face's layout has a folder for each split, at any depth: data/train/metadata.csv."""
    return SPLIT_FOLDERS.get(basename(split_folder(name)).lower(), "")


def split_folder(name: str) -> str:
    """Gives the path of a file's first folder that is named after a split, or ""."""
    folders = name.split("/")[:-1]
    depth = next((depth for depth, folder in enumerate(folders, 1) if folder.lower() in SPLIT_FOLDERS), 0)
    return "/".join(folders[:depth])


def is_hidden(name: str) -> bool:
    """Whether the file or one of its folders starts with a dot, as macOS's ._clip.mp4 does."""
    return name.startswith(".") or "/." in name


def is_video(name: str) -> bool:
    return suffix_of(name) in VIDEO_SUFFIXES and not is_hidden(name)


def is_image(name: str) -> bool:
    return suffix_of(name) in IMAGE_SUFFIXES and not is_hidden(name)


def legible(name: str) -> str:
    """Escapes any bytes of a name that are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def without_secrets(url: str) -> str:
    """Gives a URL less any password or signature."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", url)


class Names:
    """macOS decomposes accents, and neither it nor Windows minds letter case."""

    def __init__(self, has: Callable[[str], bool], every: Callable[[], Iterable[str]]) -> None:
        self._has, self._every = has, every

    def find(self, name: str) -> list[str]:
        """Gives the names that match best. There are several only if none is exact."""
        if self._has(name):
            return [name]
        found = self._folded.rows("SELECT name FROM names WHERE folded = ?", _composed(legible(name)).casefold())
        alike = sorted(other for (other,) in found)
        return [other for other in alike if _composed(other) == _composed(name)] or alike

    @cached_property
    def _folded(self) -> Scratch:
        db = Scratch("CREATE TABLE names (folded TEXT, name)")
        db.run_for_each("INSERT INTO names VALUES (?, ?)", ((_composed(n).casefold(), n) for n in self._every()))
        db.run("CREATE INDEX by_folded ON names (folded)")
        return db


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def plain(column: str) -> str:
    """Gives a column's name without its letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", column.casefold())
