"""A run's report, for people."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from latentprep.cli.console import count, say, say_some, size
from latentprep.export import Exported
from latentprep.recipes import get_recipe
from latentprep.schema.progress import duration
from latentprep.schema.samples import TRAIN, Notice

if TYPE_CHECKING:
    from latentprep.pipeline.report import Report

STAND_IN = "The checkpoint is a tiny stand-in with random weights. Do not train on this dataset."
SHOWN = 10


def print_report(report: "Report", everything: bool = False, dry: bool = False) -> None:
    limit = None if everything else SHOWN
    if headline := _headline(report):
        say(headline)
    if report.inputs:
        excluded = f", {report.excluded:,} excluded" if report.excluded else ""
        say(f"  inputs   {report.inputs:,}: {count(report.rows, 'row')}, {len(report.rejected):,} rejected{excluded}")
        changes = {"added": report.rows_added, "removed": report.rows_removed, "changed": report.rows_changed}
        if any(changes.values()) and report.state != "failed":
            say(f"  rows     {', '.join(f'{rows:,} {how}' for how, rows in changes.items() if rows)}")
        if report.splits.keys() - {TRAIN}:
            say(f"  splits   {', '.join(f'{name} {rows:,}' for name, rows in report.splits.items())}")
        work = ", ".join(f"{name} {number:,}" for name, number in report.encoded.items())
        say(f"  {'encode ' if dry else 'encoded'}  {work}")
    if report.seconds and report.state != "failed":
        say(f"  time     {_time_in_words(report.seconds)}")
    for name, timing in report.timing.items():
        say(f"  {name:<8} {timing}")
    if report.rows and report.state != "failed":
        say(f"  size     {f'about {size(report.bytes)} before compression' if dry else size(report.bytes)}")
        if dry:
            total, features = size(report.bytes + report.feature_bytes), size(report.feature_bytes)
            say(f"  storage  about {total}, with {features} of features")
        print_buckets(report.recipe, report.buckets, limit)
    if report.accepted:
        say("Accepted:")
        width = max(14, *map(len, report.buckets))
        rows = Counter(sample.file_name for sample in report.accepted)
        lines = [f"{s.bucket:<{width}} {s.id if rows[s.file_name] > 1 else s.file_name}" for s in report.accepted]
        say_some(lines, limit, total=report.rows)
    if report.excluded:
        say(f"Excluded ({report.excluded:,}):")
        say_some([f"{inputs:,} by {rule}" for rule, inputs in report.excluded_by.items()], limit)
    print_notices("Rejected", report.rejected, limit)
    print_notices("Warning", report.warnings, limit)
    for exported in report.exports:
        print_export(exported, with_advice=everything or not exported.unchanged)
    if report.stand_in:
        say(STAND_IN)


def _time_in_words(seconds: dict[str, float | None]) -> str:
    known = [each for each in seconds.values() if each is not None]
    unknown = ", ".join(name for name, each in seconds.items() if each is None)
    if not known:
        return "not known until a first run. A short one, with `select: {limit: 20}`, will tell"
    total = f"about {duration(sum(known))} of encoding on one device, at the speed of earlier runs"
    return f"{total}, and more for {unknown}, which has not run here" if unknown else total


def print_export(done: Exported, with_advice: bool) -> None:
    say(str(done))
    if with_advice:
        say("To train on it:")
        say("\n".join(["", *done.commands, ""]))
        say_some(done.notes, None, indent="- ")
    say_some(done.warnings, None, indent="Warning: ")


def print_buckets(recipe: str, buckets: dict[str, int], limit: int | None) -> None:
    say(f"Buckets ({get_recipe(recipe).bucket_words}):")
    width = max(14, *map(len, buckets))
    say_some([f"{bucket:<{width}} {count(rows, 'row')}" for bucket, rows in buckets.items()], limit)


def print_notices(title: str, notices: Sequence[Notice], limit: int | None) -> None:
    for reason, group in groupby(sorted(notices, key=lambda notice: notice.reason), key=lambda notice: notice.reason):
        lines = [str(notice) for notice in group]
        say(f"{title}, {reason} ({len(lines):,}):")
        say_some(lines, limit)


def _headline(report: "Report") -> str | None:
    name = f"version {report.version} of {report.dataset}"
    return {
        "planned": f"A run would publish {name}." if report.changed else f"A run would change nothing in {name}.",
        "published": f"Published {name} to {report.output}",
        "unchanged": f"Nothing has changed: {name} is up to date.",
        "superseded": f"Nothing was published: {name} came from a later scan than this run's.",
    }.get(report.state)
