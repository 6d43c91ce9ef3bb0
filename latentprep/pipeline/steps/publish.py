"""publish: create the next version file, only if it is absent. Nothing before this is visible to a reader."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Literal

from latentprep.pipeline import empty_caption
from latentprep.pipeline.inputs import warnings_of
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import assemble, check_collator, layout, validate_schema
from latentprep.schema.errors import DataError, Missing, RunFailed, StartAgain
from latentprep.schema.samples import Notice, Sample
from latentprep.store.backend import THREADS
from latentprep.store.marks import Marks
from latentprep.store.ranges import Footer
from latentprep.store.records import Record
from latentprep.store.shards import Shard, intact
from latentprep.store.versions import Version


class Outcome(Record, frozen=True):
    state: Literal["published", "unchanged", "superseded"]
    version: int


def publish(run: Run) -> Outcome:
    outcome = _publish(run)
    run.save("outcome", outcome)
    run.lease.release()
    return outcome


def _publish(run: Run) -> Outcome:
    laid_out, settings = run.load("layout", layout.Layout), run.settings
    if laid_out.changed:
        version = _next_version(run, laid_out)
        if run.versions.commit(version):
            return Outcome(state="published", version=version.number)
    newest = run.versions.newest_of(run.dataset.name)
    assert newest is not None, "either it took our number, or it is our parent"
    if newest.number == settings.parent:
        if settings.request.kind == "refresh" and (rollback := run.versions.holding(newest)):
            Marks(run.store, "resumed").add(rollback.number)
        return Outcome(state="unchanged", version=newest.number)
    # A backfill brings settings and not a view of the source, so a later scan does not do its job for it.
    if settings.request.kind == "refresh" and newest.scanned_at > settings.scanned_at:
        return Outcome(state="superseded", version=newest.number)
    raise StartAgain(f"Another run published version {newest.number} meanwhile.")


def _next_version(run: Run, laid_out: layout.Layout) -> Version:
    shards, samples = list(laid_out.kept), run.load_table("layout/kept", Sample)
    just_read: dict[str, str] = {}
    for batch in run.batches(layout.STEP):
        written = assemble.written_shards(run, batch)
        just_read |= _require_checks(run, batch, {shard.key for shard, _ in written})
        for shard, rows in written:
            shards.append(shard)
            samples += layout.place(rows, shard.key)
    # The lease is held now. Whether it has been held all along does not matter, once this has passed.
    if lost := set(shards) - intact(run.store, shards, just_read):
        raise StartAgain(f"{run.store.url_of(lost.pop().key)} was damaged or deleted during the run.")
    rejections = run.load_table("layout/rejections", Notice)
    settings = run.settings
    return Version(
        number=(settings.parent or 0) + 1,
        parent=settings.parent,
        commit=run.id,
        kind=settings.request.kind,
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
        footers=run.versions.write_table(Footer, _footers(run, shards)),
        empty_caption=empty_caption.write(run),
    )


def _footers(run: Run, shards: list[Shard]) -> list[Footer]:
    known = run.versions.footers(run.parent) if run.parent else {}
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda s: known.get(s.key) or Footer.fetch(run.store, s.key, s.bytes), shards))
    except (DataError, Missing) as error:
        raise StartAgain(f"A shard was damaged or deleted during the run: {error}") from error


def _require_checks(run: Run, batch: int, keys: set[str]) -> dict[str, str]:
    """Asked of the store and not of the scheduler, where a failed task can be marked as a success."""
    stamps: dict[str, str] = {}
    for check in (validate_schema.STEP, check_collator.STEP):
        receipt = run.find(f"{check}/{batch}.passed", assemble.Receipt)
        if receipt is None or receipt.stamps.keys() != keys:
            raise RunFailed(f"{check} has not passed for batch {batch}, so nothing was published.")
        stamps |= receipt.stamps
    return stamps
