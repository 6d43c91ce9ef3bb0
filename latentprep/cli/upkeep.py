"""Commands that copy, describe and look after a published dataset."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from latentprep.cli.console import (
    All,
    Json,
    Number,
    Output,
    Stored,
    count,
    local,
    note,
    open_store,
    say,
    say_json,
    say_some,
    size,
)
from latentprep.cli.ending import if_stopped
from latentprep.cli.progress import shown_progress
from latentprep.cli.summary import STAND_IN, print_buckets, print_notices
from latentprep.formats import RECIPE_COLUMN
from latentprep.schema.errors import SettingsError
from latentprep.upkeep import Policy

Which = Annotated[int, typer.Argument(metavar="N", help="The version.")]
_PULLED = local("DIR", "Pull into a folder and upload that, or use `latentprep export`, which can write to S3.")


def versions(output: Output, as_json: Json = False) -> None:
    """List the versions."""
    from latentprep.store.marks import marked
    from latentprep.store.versions import Versions

    store = open_store(output)
    numbers, marks = Versions(store).require_any(), marked(store)
    readable, unreadable = Versions(store).survey(sorted({*numbers, *marks["published"], *marks["pinned"]}))
    lines, records = {}, []
    for version in readable:
        flags = {mark: version.number in marks[mark] for mark in ("pinned", "expired")}
        record = version.model_dump(mode="json", include={"kind", "published_at", "rows", "restores"})
        records.append({"version": version.number, **record, "bytes": version.bytes, **flags})
        notes = [version.how, *(mark for mark, is_set in flags.items() if is_set)]
        when = f"{version.published_at:%Y-%m-%d %H:%M}"
        lines[version.number] = f"{when}  {version.rows:>9,}  {size(version.bytes):>9}  {', '.join(notes)}"
    lines |= {number: f"its file is {'damaged' if number in numbers else 'gone'}" for number in unreadable}
    if as_json:
        dataset = readable[-1].dataset if readable else None
        say_json(json.dumps({"dataset": dataset, "versions": records, "unreadable": unreadable}))
    else:
        say(f"version  {'published (UTC)':<16}  {'rows':>9}  {'size':>9}")
        say_some([f"{number:>7}  {lines[number]}" for number in sorted(lines)], None, indent="")
    if max(lines) in unreadable:
        note("Put back a copy of the newest version's file, or publish another with `latentprep run` or `rollback`.")


def show(output: Stored, number: Number = None, as_json: Json = False, everything: All = False) -> None:
    """Describe one version."""
    from latentprep.store.reading import StoredVersion

    stored = StoredVersion(open_store(output), number)
    version, rejected, warnings = stored.version, stored.rejections(), stored.warnings()
    if as_json:
        listed = {"rejected": rejected, "warnings": warnings}
        notices = {key: None if each is None else [*map(asdict, each)] for key, each in listed.items()}
        say_json(json.dumps(version.model_dump(mode="json") | {"version": version.number} | notices))
        return
    say(f"Version {version.number} of {version.dataset}: {version.how}, {version.published_at:%Y-%m-%d %H:%M} UTC")
    if rejected is None:
        others = "and the rest is not in this folder. `latentprep show` on the dataset's output lists any rejections"
    else:
        elsewhere = version.inputs - version.rows - len(rejected)  # after `pull --split`
        others = f"{len(rejected):,} rejected" + (f", {elsewhere:,} in splits that were not pulled" * bool(elsewhere))
    facts = {
        "inputs": f"{version.inputs:,}: {count(version.rows, 'row')}, {others}",
        "size": f"{size(stored.bytes)} in {count(len(version.shards), 'shard')}",
    }
    counts = {"splits": version.splits, "excluded": version.excluded}
    facts |= {key: ", ".join(f"{name}: {n:,}" for name, n in each.items()) for key, each in counts.items() if each}
    facts |= version.settings()
    say_some([f"{key:<{max(map(len, facts))}}  {value}" for key, value in facts.items()], None)
    limit = None if everything else 10
    print_buckets(version.columns.recipe, version.buckets, limit)
    print_notices("Rejected", rejected or [], limit)
    print_notices("Warning", warnings or [], limit)
    if version.made_with.stand_in:
        say(STAND_IN)


def diff(
    output: Output,
    old: Annotated[int | None, typer.Argument(metavar="[OLD]", help="The one before the newest by default.")] = None,
    new: Annotated[int | None, typer.Argument(metavar="[NEW]", help="The newest by default.")] = None,
    as_json: Json = False,
    everything: All = False,
) -> None:
    """Compare two versions."""
    from latentprep.store.versions import Versions
    from latentprep.upkeep.diff import diff

    published = Versions(open_store(output))
    newer = published.get(new)
    if old is None and newer.parent is None:
        raise SettingsError("There is only one version, so nothing to compare it with.")
    found = diff(published, published.get(newer.parent if old is None else old), newer)
    if as_json:
        say_json(json.dumps(asdict(found)))
        return
    say(f"From version {found.old} to {found.new}:")
    say(f"  rows    {len(found.added):,} added, {len(found.removed):,} removed, {len(found.changed):,} changed")
    say(f"  shards  {found.shards_reused:,} reused, {found.shards_written:,} new ({size(found.bytes_written)})")
    say_some(found.settings, None)
    changed = [f"~ {name}: {', '.join(parts)}" for name, parts in found.changed.items()]
    for lines in ([f"+ {name}" for name in found.added], [f"- {name}" for name in found.removed], changed):
        say_some(lines, None if everything else 10, indent="")


def pin(
    output: Output, number: Which, remove: Annotated[bool, typer.Option("--remove", help="Unpin it.")] = False
) -> None:
    """Keep a version from every clean-up."""
    from latentprep.upkeep import restore

    (restore.unpin if remove else restore.pin)(open_store(output), number)
    say(f"Version {number} is {'not pinned' if remove else 'pinned: no clean-up will expire it'}.")


def rollback(output: Output, number: Which) -> None:
    """Publish an earlier version's rows as the newest version."""
    from latentprep.upkeep import restore

    version = restore.rollback(open_store(output), number)
    say(f"Published version {version.number}, with the {count(version.rows, 'row')} of version {number}.")
    say("Scheduled runs now wait until someone refreshes by hand.")


def cleanup(
    output: Output,
    delete: Annotated[bool, typer.Option("--delete", help="Really delete. Without it this is a dry run.")] = False,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many of the newest versions.")] = Policy.keep,
    keep_days: Annotated[int, typer.Option(min=0, help="And those replaced this recently.")] = Policy.keep_days,
    orphan_days: Annotated[int, typer.Option(min=0, help="Leave files that are younger.")] = Policy.orphan_days,
    drop_features: Annotated[
        bool, typer.Option("--drop-features", help="Also delete features that a kept shard holds without loss.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Expire old versions and delete what nothing needs."""
    from latentprep.upkeep.cleanup import cleanup

    stopped = "Every version that it was to keep is whole. The same command deletes the rest."
    with shown_progress() as progress, if_stopped(stopped if delete else "Nothing was deleted."):
        done = cleanup(open_store(output), Policy(keep, keep_days, orphan_days, drop_features), delete, progress)
    if as_json:
        say_json(json.dumps(asdict(done)))
        return
    expire, remove = ("Expired", "Deleted") if delete else ("Would expire", "Would delete")
    say(f"Versions kept: {', '.join(map(str, done.kept))}")
    say(f"{expire}: {', '.join(map(str, done.expired)) or 'none'}")
    say(f"{remove}:{'' if done.unneeded else ' nothing'}")
    say_some([f"{name:<9} {count(t.files, 'file')}, {size(t.bytes)}" for name, t in done.unneeded.items()], None)
    if young := done.too_young.files:
        say(f"Not needed, but left until {orphan_days} days old: {count(young, 'file')}, {size(done.too_young.bytes)}")
    if drop_features:
        dropped = f"{count(done.dropped.files, 'file')}, {size(done.dropped.bytes)}"
        say(f"{'Dropped' if delete else 'Would drop'} features that shards hold: {dropped}")
    if left := done.not_dropped.files:
        say(f"Features that stay: {count(left, 'file')}, {size(done.not_dropped.bytes)}")
        say("  A kept version's storage_dtype rounds them, or their shard is damaged.")
    if done.restored:
        verb = "Wrote" if delete else "Would write"
        say(f"{verb} back {count(done.restored, 'dropped feature')}, which the kept versions hold only rounded.")
    if not delete:
        say("This was a dry run. Add --delete to do it.")


def pull(
    output: Output,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", parser=_PULLED, help="A new local folder, or an earlier pull to replace.")
    ],
    number: Number = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="Only the rows of one split, such as train.")] = "all",
) -> None:
    """Make a verified local copy of one version, for FastVideo."""
    from latentprep.upkeep.pull import pull

    stopped = "The shards that it had fetched are kept beside the folder. The same command goes on from there."
    with shown_progress() as progress, if_stopped(stopped):
        pulled = pull(open_store(output), folder, number, progress, split)
    version = pulled.version
    say(f"Pulled version {version.number} of {version.dataset}: {count(version.rows, 'row')}, {size(pulled.bytes)}.")
    say(f"Downloaded {pulled.downloaded:,} of {count(len(version.shards), 'shard')}.")
    say_some([f"{folder / bucket}  {count(rows, 'row')}" for bucket, rows in version.buckets.items()], 20)
    if len(version.splits) > 1:
        say(f"It has the splits {', '.join(version.splits)}. FastVideo reads every row, so for that use --split train.")
    if len(version.buckets) > 1 and RECIPE_COLUMN not in version.columns.layout:
        say("For batches above 1, point FastVideo at one bucket's folder.")
    if version.made_with.stand_in:
        say(STAND_IN)
