"""publish: create the next version file, only if it is absent. Nothing before this is visible to a reader."""

from datetime import UTC, datetime
from typing import Literal

from latentprep.errors import RunFailed, StartAgain
from latentprep.samples import Notice, Sample
from latentprep.steps import assemble, check_collator, layout, validate_schema
from latentprep.steps.run import Run
from latentprep.store.records import Record
from latentprep.store.shards import Shard
from latentprep.store.versions import Version


class Outcome(Record, frozen=True):
    state: Literal["published", "unchanged", "superseded"]
    version: int


def publish(run: Run) -> Outcome:
    outcome = _publish(run)
    run.save("outcome", outcome)
    return outcome


def warnings_of(run: Run) -> list[Notice]:
    steps = ["scan", *(step.name for step in run.dataset.spec.caption_steps)]
    return [warning for step in steps for warning in run.load_table(f"{step}/warnings", Notice)]


def _publish(run: Run) -> Outcome:
    laid_out = run.load("layout", layout.Layout)
    if laid_out.changed:
        version = _next_version(run, laid_out)
        if run.versions.commit(version):
            return Outcome(state="published", version=version.number)
    newest = run.versions.get()
    if newest.number == run.settings.parent:
        return Outcome(state="unchanged", version=newest.number)
    if newest.scanned_at > run.settings.scanned_at:
        return Outcome(state="superseded", version=newest.number)
    raise StartAgain(f"Version {newest.number} was published meanwhile, from an older view of the source.")


def _next_version(run: Run, laid_out: layout.Layout) -> Version:
    shards, samples = list(laid_out.kept), run.load_table("layout/kept", Sample)
    for batch in run.batches(layout.STEP):
        written = assemble.written_shards(run, batch)
        _require_checks(run, batch, tuple(shard for shard, _ in written))
        for shard, rows in written:
            shards.append(shard)
            samples += layout.place(rows, shard.key)
    rejections = run.load_table("layout/rejections", Notice)
    settings = run.settings
    return Version(
        number=(settings.parent or 0) + 1,
        parent=settings.parent,
        commit=run.id,
        kind="refresh",
        dataset=run.dataset.name,
        source=run.dataset.source,
        scanned_at=settings.scanned_at,
        published_at=datetime.now(UTC),
        made_with=settings.made_with,
        columns=settings.columns,
        inputs=len(samples) + len(rejections),
        rows=len(samples),
        samples=run.versions.write_table(Sample, samples),
        rejections=run.versions.write_table(Notice, rejections),
        warnings=run.versions.write_table(Notice, warnings_of(run)),
        shards=tuple(shards),
    )


def _require_checks(run: Run, batch: int, shards: tuple[Shard, ...]) -> None:
    """Asked of the store and not of the scheduler, where a failed task can be marked as a success."""
    for check in (validate_schema.STEP, check_collator.STEP):
        receipt = run.find(f"{check}/{batch}.passed", assemble.Shards)
        if receipt is None or receipt.shards != shards:
            raise RunFailed(f"{check} has not passed for batch {batch}, so nothing was published.")
