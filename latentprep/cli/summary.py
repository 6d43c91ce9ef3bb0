"""A run's report, for people."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from latentprep.cli.console import count, say, say_some, size
from latentprep.export import Exported
from latentprep.recipes import get_recipe
from latentprep.schema.samples import Notice

if TYPE_CHECKING:
    from latentprep.pipeline.report import Report

STAND_IN = "The checkpoint is a tiny stand-in with random weights. Do not train on this dataset."
SHOWN = 10


def print_report(report: "Report", everything: bool = False, dry: bool = False) -> None:
    limit = None if everything else SHOWN
    if headline := _headline(report):
        say(headline)
    if report.inputs:
        say(f"  inputs   {report.inputs:,}: {count(report.rows, 'row')}, {len(report.rejected):,} rejected")
        work = ", ".join(f"{name} {number:,}" for name, number in report.encoded.items())
        say(f"  {'encode ' if dry else 'encoded'}  {work}")
    for name, timing in report.timing.items():
        say(f"  {name:<8} {timing}")
    if report.rows and report.state != "failed":
        say(f"  size     {f'about {size(report.bytes)} before compression' if dry else size(report.bytes)}")
        print_buckets(report.recipe, report.buckets, limit)
    if report.accepted:
        say("Accepted:")
        width = max(14, *map(len, report.buckets))
        rows = Counter(sample.file_name for sample in report.accepted)
        lines = [f"{s.bucket:<{width}} {s.id if rows[s.file_name] > 1 else s.file_name}" for s in report.accepted]
        say_some(lines, limit, total=report.rows)
    print_notices("Rejected", report.rejected, limit)
    print_notices("Warning", report.warnings, limit)
    for exported in report.exports:
        print_export(exported, with_advice=everything or not exported.unchanged)
    if report.stand_in:
        say(STAND_IN)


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
