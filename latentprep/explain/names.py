"""Finds the file that a person means, who may give its path, its last part, its caption file or a row's id."""

import heapq
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from posixpath import basename, normpath

from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import Notice
from latentprep.sources.names import legible, stem_of, suffix_of, without_secrets
from latentprep.store.scratch import Strings

CAPTION_SUFFIXES = frozenset({".txt", ".caption", ".captions", ".cap", ".json"})
_LISTED = 10
_ALIKE = 0.6  # difflib's own cutoff for a close match


@dataclass(frozen=True, slots=True)
class Known:
    """A file's name in the dataset, and the id of one of its inputs or rows if it has any."""

    file_name: str
    id: str = ""
    is_excluded: bool = False


class Question:
    def __init__(self, asked: str, roots: Mapping[str, str], starts: Iterable[Path]) -> None:
        """`roots` has each source's location by its names' prefix. A relative path may begin at any of `starts`."""
        asked = asked if "://" not in asked or re.match(r"s3://[^/@]*/", asked) else without_secrets(asked)
        self.asked, self._roots = legible(asked), roots
        path = asked.replace("\\", "/")
        places = [path.rstrip("/")] if "://" in path else [_in_full(start, path) for start in starts]
        # A window that no run has cut yet has no id to be found by, but its file has a name.
        spellings = [[self.asked], [re.sub(r"@\d+#\d+$", "", self.asked)], [normpath(path)]]
        for place in places:
            within = {prefix: root for prefix, root in roots.items() if place.startswith(f"{root}/")}
            spellings.append([prefix + place.removeprefix(f"{root}/") for prefix, root in within.items()])
        spellings += [[place] for place in places]  # names of files that manifest.allow lets in are whole locations
        self._exact: dict[str, int] = {}  # each name that the question may spell out, and how far down the list it is
        for rank, names in enumerate(spellings):
            self._exact = dict.fromkeys(map(legible, names), rank) | self._exact
        self._folded = {_folded(each) for each in self._exact}
        self._captioned = {stem_of(each) for each in self._folded if suffix_of(each) in CAPTION_SUFFIXES}
        self._stems = self._folded | self._captioned
        self._tails = tuple(f"/{each}" for each in self._stems)

    def answer_among(self, known: Iterable[Known]) -> str | None:
        """Gives the name of the file that fits best, or None if none fits. Several that fit as well are an error."""
        fitting: dict[tuple[int, bool], Strings] = defaultdict(Strings)
        included = Strings()
        for each in known:
            if (distance := self._distance(each)) is not None:
                fitting[distance, not each.id].add(each.file_name)  # an input comes before its thumbnail
                if each.id and not each.is_excluded:
                    included.add(each.file_name)
        if not fitting:
            return None
        names = sorted(fitting[min(fitting)])
        if len(set(map(self._location_of, names))) == 1:  # sources that share a folder each have a name for the file
            names = [name for name in names if name in included] or names[:1]
        if len(names) > 1:
            more = [f"... and {len(names) - _LISTED:,} more"] if len(names) > _LISTED else []
            lines = "\n  ".join([*names[:_LISTED], *more])
            raise SettingsError(f"{self.asked!r} could be any of {len(names):,} files. Give one of these:\n  {lines}")
        return names[0]

    def _location_of(self, name: str) -> str:
        prefix = next((prefix for prefix in self._roots if name.startswith(prefix)), None)
        return name if prefix is None else f"{self._roots[prefix]}/{name.removeprefix(prefix)}"

    def _distance(self, known: Known) -> int | None:
        """Says how loosely the question names a file: 0 for its very name or id, and None if it does not."""
        if known.id == self.asked:
            return 0
        if known.file_name in self._exact:
            return self._exact[known.file_name]
        name = _folded(known.file_name)
        stem = stem_of(name)
        ways = (
            name in self._folded,
            name in self._captioned or stem in self._stems,
            name.endswith(self._tails),
            stem.endswith(self._tails),
            any(f"/{each}/" in f"/{name}" for each in self._folded),  # a folder or a tar file that holds it
        )
        return max(self._exact.values()) + 1 + ways.index(True) if any(ways) else None

    def likely_meant(self, known: Iterable[Known]) -> list[str]:
        """Gives up to three names that the question may be a misspelling or a part of."""
        asked = stem_of(basename(_folded(self.asked).rstrip("/")))
        matcher = SequenceMatcher(b=asked)

        def likeness(name: str) -> float:
            matcher.set_seq1(stem := stem_of(basename(_folded(name))))
            least = _ALIKE if asked and asked in stem else 0.0
            return max(least, matcher.ratio() if matcher.quick_ratio() >= _ALIKE else 0.0)

        scored = ((-likeness(name), name) for name in Strings(each.file_name for each in known))
        return [name for score, name in heapq.nsmallest(3, scored) if -score >= _ALIKE]


def known_from(notices: Iterable[Notice]) -> Iterator[Known]:
    """Leaves out the warnings that count files by a pattern, such as *.pdf."""
    return (Known(each.file_name, each.id) for each in notices if each.reason != "ignored_files")


def _in_full(start: Path, path: str) -> str:
    """Resolves links in the folders, as the sources' own locations are, but not the file, which may be a link too."""
    whole = start / os.path.expanduser(path)  # noqa: PTH111 (pathlib's raises for a name such as ~draft.mp4)
    return normpath(f"{os.path.realpath(whole.parent)}/{whole.name}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
