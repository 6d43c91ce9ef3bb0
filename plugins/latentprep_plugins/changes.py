"""The rows that a version or a dry run adds, removes and changes, each with its caption before and after."""

import re
from difflib import SequenceMatcher
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from latentprep.store.tables import RangedTable
from latentprep.store.version_file import Changes
from latentprep.upkeep.summary import ChangedRow
from latentprep_plugins.paging import Paging
from latentprep_plugins.rendering import shortened

PER_PAGE, _EXAMPLES = 50, 5
_LONGEST_SHOWN = 5000  # characters of a caption
_shortened = partial(shortened, most=_LONGEST_SHOWN)
_MOST_COMPARED = 300  # words between a common beginning and end. The time to compare them grows with their square
_WORD_OR_SIGN = re.compile(r"[A-Za-z0-9\u00c0-\u052f]+\s*|.", re.DOTALL)

How = Literal["added", "removed", "changed"]
Pieces = list[tuple[str, bool]]  # a text in pieces, and whether each is to be marked


class Entry(NamedTuple):
    row: ChangedRow
    was: Pieces
    now: Pieces


def examples(changes: Changes, table: RangedTable) -> list[tuple[str, int, list[Entry]]]:
    """Gives each kind of change that there is, with its count and its first rows."""
    spans = _spans(changes).items()
    return [(how, len(span), _entries(table, span[:_EXAMPLES])) for how, span in spans if span]


def facts(changes: Changes, table: RangedTable, how: How | None, number: int) -> dict[str, Any]:
    spans = _spans(changes)
    span = spans[how] if how else range(sum(map(len, spans.values())))
    paging = Paging(number, len(span), PER_PAGE)
    entries = _entries(table, span[paging.start : paging.stop])
    return {"counts": {how: len(span) for how, span in spans.items()}, "how": how, "paging": paging, "entries": entries}


def _spans(changes: Changes) -> dict[str, range]:
    """Gives the numbers of the table's rows for each kind of change."""
    counts = {how: each.count for how, each in changes}
    ends = accumulate(counts.values())
    return {how: range(end - count, end) for (how, count), end in zip(counts.items(), ends, strict=True)}


def _entries(table: RangedTable, numbers: range) -> list[Entry]:
    return [Entry(row, *_compared(row)) for row in table.pick(ChangedRow, numbers)]


def _compared(row: ChangedRow) -> tuple[Pieces, Pieces]:
    """Marks the words that differ between the captions of a changed row."""
    if row.how != "changed" or row.was == row.now:
        return [(_shortened(row.was), False)], [(_shortened(row.now), False)]
    was, now = _WORD_OR_SIGN.findall(row.was), _WORD_OR_SIGN.findall(row.now)
    head = _in_common(was, now)
    tail = _in_common(was[head:][::-1], now[head:][::-1])
    before, after = "".join(was[:head]), "".join(was[len(was) - tail :])
    if len(before) > _LONGEST_SHOWN:  # the difference must stay in sight
        before = f"… {before[-_LONGEST_SHOWN:]}"
    was, now = was[head : len(was) - tail], now[head : len(now) - tail]
    if max(len(was), len(now)) > _MOST_COMPARED:
        middle = [("".join(was), "".join(now), True)]
    else:
        steps = SequenceMatcher(None, was, now, autojunk=False).get_opcodes()
        middle = [("".join(was[a:b]), "".join(now[c:d]), step != "equal") for step, a, b, c, d in steps]
    rest = [*middle, (after, after, False)]
    return (
        [(before, False), *((_shortened(old), differs) for old, _, differs in rest)],
        [(before, False), *((_shortened(new), differs) for _, new, differs in rest)],
    )


def _in_common(one: list[str], other: list[str]) -> int:
    """Counts the words with which both begin."""
    differing = (number for number, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
