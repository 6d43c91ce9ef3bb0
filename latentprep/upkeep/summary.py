"""Works out the figures on a version's page. It is done once, before the version is published."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import accumulate

from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import encoder_of
from latentprep.store.versions import CaptionLengths, Changes, Examples, Summary, Version, Versions
from latentprep.upkeep.diff import Change, changes

_CLASSES = (0, 1, 50, 100, 200, 400, 800, 1600, 3200)  # where each class of captions begins, in characters
_EXAMPLES = 5


def summarised(versions: Versions, version: Version, parent: Version | None) -> Version:
    """Gives the version with its summary. One that it has from an earlier version needs only its changes made anew."""
    summary, since_parent = version.summary or summary_of_rows(versions, version), None
    with suppress(DataError, Missing):  # the parent's table may be the very damage that this version mends
        since_parent = changes_between(versions, parent, version) if parent else None
    return version.model_copy(update={"summary": summary.model_copy(update={"changes": since_parent})})


def summary_of_rows(versions: Versions, version: Version) -> Summary:
    lengths, with_input = Counter[int](), Counter[str]()
    for sample in versions.glance(version, ["caption", "features"]):
        lengths[len(sample["caption"])] += 1
        with_input.update(set(map(encoder_of, sample["features"])))
    in_order = sorted(lengths)
    reached = list(accumulate(lengths[length] for length in in_order))
    middle = [in_order[bisect_left(reached, row)] for row in ((reached[-1] + 1) // 2, reached[-1] // 2 + 1)]
    rows_from = dict.fromkeys(_CLASSES, 0)
    for length, rows in lengths.items():
        rows_from[_CLASSES[bisect_right(_CLASSES, length) - 1]] += rows
    captions = CaptionLengths(median=round(sum(middle) / 2), longest=in_order[-1], rows_from=rows_from)
    return Summary(captions=captions, rows_with_input=dict(sorted(with_input.items())))


def changes_between(versions: Versions, old: Version, new: Version) -> Changes:
    counts, first = Counter[str](), defaultdict[str, list[Change]](list)
    for change in changes(versions, old, new):
        counts[change.how] += 1
        insort(first[change.how], change)
        del first[change.how][_EXAMPLES:]
    examples = {how: Examples(count=counts[how], first=tuple(map(str, first[how]))) for how in Changes.model_fields}
    return Changes(**examples)
