"""The facts on a dataset's page. Only for a version of store format 1 do some come from its table of samples."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

from latentprep.recipes import get_recipe
from latentprep.schema.errors import DataError, Missing
from latentprep.store.backend import THREADS, Backend
from latentprep.store.marks import Marks
from latentprep.store.versions import Changes, Version, Versions
from latentprep.upkeep.diff import changed_settings, new_shards, settings_lines
from latentprep.upkeep.summary import changes_between, summary_of_rows
from latentprep_plugins.notices import by_reason

_VERSIONS_SHOWN = 9


class Step(NamedTuple):
    """A version beside its parent."""

    version: Version
    marks: list[str]
    more_rows: int
    new_shards: int
    settings: list[str]


class SinceParent(NamedTuple):
    rows: Changes
    settings: list[str]
    shards_reused: int
    shards_written: int
    bytes_written: int


class Captions(NamedTuple):
    median: int
    longest: int
    bars: list[tuple[str, int]]
    quoted: int | None  # None if the model has no use for quotes


def facts(store: Backend, version: Version, newest: Version) -> dict[str, Any]:
    versions = Versions(store)
    marks = {"pinned": Marks(store, "pinned").numbers(), "expired": Marks(store, "expired").numbers()}
    top = min(newest.number, max(version.number + _VERSIONS_SHOWN // 2, _VERSIONS_SHOWN))
    shown = sorted({*range(top, max(top - _VERSIONS_SHOWN, 0), -1), *marks["pinned"]}, reverse=True)
    with ThreadPoolExecutor(THREADS) as pool:
        captions = pool.submit(_captions, versions, version)
        rejections, warnings = pool.submit(versions.rejections, version), pool.submit(versions.warnings, version)
        numbers = pool.submit(versions.numbers)
        listed, unreadable = versions.survey(shown)
        read = {each.number: each for each in listed}
        parents = {each.parent for each in listed if each.parent} - read.keys()
        read |= {each.number: each for each in versions.survey(parents)[0]}
        changes = _changes(versions, read.get(version.parent or 0), version, marks["expired"])
    return {
        "version": version,
        "newest": newest.number,
        "history": [_step(each, read.get(each.parent or 0), marks) for each in listed],
        "unreadable": sorted({*unreadable, *(n for n in numbers.result() if n > newest.number)} - marks["expired"]),
        "changes": changes,
        "captions": captions.result(),
        "rejections": by_reason(rejections.result()),
        "warnings": by_reason(warnings.result()),
        "python": f"loader = latentprep.dataloader({store.url!r}, version={version.number})",
        "shell": [
            shlex.join(["latentprep", "pin", store.url, str(version.number)]),
            shlex.join(["latentprep", "pull", store.url, f"data/{version.dataset}", "--version", str(version.number)]),
        ],
    }


def _changes(versions: Versions, parent: Version | None, version: Version, expired: set[int]) -> SinceParent | str:
    """Gives what changed since the parent, or a sentence on why that cannot be shown."""
    if parent is None:
        return "The file of the version before it cannot be read." if version.parent else "It is the first version."
    rows = version.summary.changes if version.summary else None
    if rows is None and parent.number in expired:
        return "The version before it has expired."
    try:
        rows = rows or changes_between(versions, parent, version)
    except (DataError, Missing) as error:
        return f"It cannot be compared with version {parent.number}: {error}"
    written = new_shards(parent, version)
    size = sum(shard.bytes for shard in written)
    return SinceParent(rows, settings_lines(parent, version), len(version.shards) - len(written), len(written), size)


def _step(version: Version, parent: Version | None, marks: dict[str, set[int]]) -> Step:
    marked = [mark for mark, numbers in marks.items() if version.number in numbers]
    if parent is None:
        return Step(version, marked, version.rows, len(version.shards), [])
    settings = list(changed_settings(parent, version))
    return Step(version, marked, version.rows - parent.rows, len(new_shards(parent, version)), settings)


def _captions(versions: Versions, version: Version) -> Captions:
    summary = version.summary or summary_of_rows(versions, version)
    starts, counts = list(summary.captions.rows_from), list(summary.captions.rows_from.values())
    labels = ["empty", *(f"{low:,} to {high - 1:,}" for low, high in pairwise(starts[1:])), f"{starts[-1]:,} up"]
    used = [number for number, count in enumerate(counts) if count]
    quoting = next((spec.name for spec in get_recipe(version.columns.recipe).encoders if spec.caption_step), None)
    quoted = summary.rows_with_input.get(quoting, 0) if quoting else None
    bars = list(zip(labels, counts, strict=True))[used[0] : used[-1] + 1]
    return Captions(summary.captions.median, summary.captions.longest, bars, quoted)
