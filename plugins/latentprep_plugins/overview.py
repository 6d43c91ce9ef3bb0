"""The facts on a dataset's page. Only for a version of store format 1 do some come from its table of samples."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

from latentprep.recipes import get_recipe
from latentprep.store.backend import THREADS
from latentprep.store.marks import marked
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.diff import changed_settings, new_shards, settings_lines
from latentprep.upkeep.summary import summary_of_rows
from latentprep_plugins import changes
from latentprep_plugins.shown import Shown, versions_in

_VERSIONS_SHOWN = 9


class Step(NamedTuple):
    """A version beside its parent."""

    version: Version
    marks: list[str]
    rows: dict[str, int]  # by how they differ
    settings: list[str]


class SinceParent(NamedTuple):
    settings: list[str]
    shards_reused: int
    shards_written: int
    bytes_written: int


class Captions(NamedTuple):
    median: int
    longest: int
    bars: list[tuple[str, int]]
    quoted: int | None  # None if the model has no use for quotes


def facts(shown: Shown) -> dict[str, Any]:
    store, version, newest = shown.store, shown.version, shown.newest
    versions, marks = versions_in(store), marked(store)
    top = min(newest, max(version.number + _VERSIONS_SHOWN // 2, _VERSIONS_SHOWN))
    numbers = sorted({*range(top, max(top - _VERSIONS_SHOWN, 0), -1), *marks["pinned"]}, reverse=True)
    with ThreadPoolExecutor(THREADS) as pool:
        captions = pool.submit(_captions, versions, version)
        notices = pool.submit(lambda: shown.notices().groups())
        stored = pool.submit(versions.numbers)
        others, unreadable = versions.survey(number for number in numbers if number != version.number)
        read = {each.number: each for each in (version, *others)}
        listed = [read[number] for number in numbers if number in read]
        parents = {each.parent for each in listed if each.parent} - read.keys()
        read |= {each.number: each for each in versions.survey(parents)[0]}
        changed = shown.with_changes(changes.examples)
    history = {each.number: _step(each, read.get(each.parent or 0), marks) for each in listed}
    if not isinstance(changed, str):  # a version of format 1 has no counts of its own
        history[version.number] = history[version.number]._replace(rows={how: rows for how, rows, _ in changed})
    too_new = (number for number in {*stored.result(), *marks["published"]} if number > newest)
    parent = read.get(version.parent or 0)
    return {
        "history": history.values(),
        "unreadable": sorted({*unreadable, *too_new} - marks["expired"]),
        "changed": changed,
        "since_parent": _since(parent, version) if parent else None,
        "captions": captions.result(),
        "notices": notices.result(),
        "python": f"loader = latentprep.dataloader({store.url!r}, version={version.number})",
        "shell": [
            shlex.join(["latentprep", "pin", store.url, str(version.number)]),
            shlex.join(["latentprep", "pull", store.url, f"data/{version.dataset}", "--version", str(version.number)]),
        ],
    }


def _since(parent: Version, version: Version) -> SinceParent:
    written = new_shards(parent, version)
    size = sum(shard.bytes for shard in written)
    return SinceParent(settings_lines(parent, version), len(version.shards) - len(written), len(written), size)


def _step(version: Version, parent: Version | None, marks: dict[str, set[int]]) -> Step:
    its_marks = [mark for mark in ("pinned", "expired") if version.number in marks[mark]]
    return Step(version, its_marks, rows_changed(version, parent), list(changed_settings(parent or version, version)))


def rows_changed(version: Version, parent: Version | None = None) -> dict[str, int]:
    """Gives the rows by how they differ from the parent's. Without a summary, only their number can be compared."""
    if version.summary and version.summary.changes:
        return {how: examples.count for how, examples in version.summary.changes}
    if version.parent is None:
        return {"added": version.rows}
    if parent is None:
        return {}
    return {"more": max(version.rows - parent.rows, 0), "fewer": max(parent.rows - version.rows, 0)}


def _captions(versions: Versions, version: Version) -> Captions:
    summary = version.summary or summary_of_rows(versions, version)
    starts, counts = list(summary.captions.rows_from), list(summary.captions.rows_from.values())
    labels = ["empty", *(f"{low:,} to {high - 1:,}" for low, high in pairwise(starts[1:])), f"{starts[-1]:,} up"]
    used = [number for number, count in enumerate(counts) if count]
    quoting = next((spec.name for spec in get_recipe(version.columns.recipe).encoders if spec.caption_step), None)
    quoted = summary.rows_with_input.get(quoting, 0) if quoting else None
    bars = list(zip(labels, counts, strict=True))[used[0] : used[-1] + 1]
    return Captions(summary.captions.median, summary.captions.longest, bars, quoted)
