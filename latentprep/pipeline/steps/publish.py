"""publish: creates the next version file, only if it is absent. Nothing before this is visible to a reader."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from latentprep.pipeline.artifacts import (
    Assembled,
    Checked,
    Encoded,
    LaidOut,
    Layout,
    Outcome,
    Planned,
    Published,
    Settings,
)
from latentprep.pipeline.inputs import Parent
from latentprep.pipeline.packing import place
from latentprep.pipeline.speeds import remember_speeds
from latentprep.pipeline.step import Out, RunId
from latentprep.pipeline.unchanged import remember_refresh
from latentprep.schema.errors import DataError, Missing, PassingFault, RunFailed, StartAgain
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice, Sample
from latentprep.store.backend import Backend
from latentprep.store.commits import commit
from latentprep.store.features import FEATURE_FORMAT, Features
from latentprep.store.leases import RunLease
from latentprep.store.marks import Marks
from latentprep.store.shards import Shard
from latentprep.store.soundness import Soundness
from latentprep.store.uses import with_uses
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.summary import summarised


def publish(
    run_id: RunId,
    settings: Settings,
    planned: Planned,
    encoded: Encoded,
    laid_out: LaidOut,
    assembled: Assembled,
    checked: Checked,
    parent: Parent,
    store: Backend,
    lease: RunLease,
    progress: Progress,
    published: Out[Published],
) -> None:
    if settings.unchanged:
        published.outcome.write(_without_a_new_version(settings, parent, store))
        return
    if Versions(store).is_published_by(settings.next_number, run_id):  # this is a retry, or the task was cleared
        Marks(store, "published").add(settings.next_number)
        published.outcome.write(Outcome(state="published", version=settings.next_number))
        return
    versions, plan, layout = Versions(store), planned.summary.read(), laid_out.summary.read()
    warnings, version = planned.all_warnings(settings.dataset.recipe.caption_steps), parent.version
    if layout.changed:
        shards = _checked_shards(layout, laid_out, assembled, checked, store, progress)
        rows, rejections = sum(shard.rows for shard in shards), laid_out.rejections.read()
        version = Version(
            number=settings.next_number,
            parent=settings.parent,
            commit=run_id,
            kind=settings.request.kind,
            dataset=settings.dataset.name,
            source=settings.dataset.source_in_words,
            scanned_at=settings.scanned_at,
            published_at=datetime.now(UTC),
            made_with=settings.made_with,
            columns=settings.columns,
            inputs=rows + len(rejections),
            rows=rows,
            samples=versions.write_table(Sample, _samples(laid_out, assembled)),
            rejections=versions.write_table(Notice, rejections),
            warnings=versions.write_table(Notice, warnings),
            excluded=plan.excluded,
            shards=tuple(shards),
            footers=_write_footers(shards, parent.version, store),
            empty_caption=_write_empty_caption(settings, store),
        )
        version = summarised(versions, with_uses(versions, version) if plan.has_uses else version, parent.version)
    assert version is not None, "a first run always changes something"
    if layout.changed and commit(store, version, lease):
        outcome = Outcome(state="published", version=version.number)
    else:
        outcome = _without_a_new_version(settings, parent, store, lost_race=layout.changed)
    published.outcome.write(outcome)
    with suppress(PassingFault):
        remember_speeds(settings, planned, encoded, store)
    if outcome.state != "superseded" and plan.lasting and layout.lasting:
        relied_on = {*plan.stored_rejections, *layout.stored_rejections}
        with suppress(PassingFault):  # the run has succeeded, and the next can do without
            remember_refresh(settings, version, plan, warnings, relied_on, store)


def _without_a_new_version(settings: Settings, parent: Parent, store: Backend, lost_race: bool = False) -> Outcome:
    """Either nothing has changed, or another run published first. Ours starts again, unless that one scanned later."""
    is_newest = Versions(store).numbers()[-1:] == [settings.parent]
    newest = parent.version if is_newest else Versions(store).newest_of(settings.dataset.name)
    if newest is None or (lost_race and newest.number == settings.parent):
        raise StartAgain(f"Version {settings.next_number} was published meanwhile, and its file is damaged or gone.")
    if newest.number == settings.parent:
        if settings.request.kind == "refresh" and (rollback := Versions(store).holding(newest)):
            Marks(store, "resumed").add(rollback.number)
        return Outcome(state="unchanged", version=newest.number)
    # A backfill is there to apply new settings, which a later scan need not have done. So it is never superseded.
    if settings.request.kind == "refresh" and newest.scanned_at > settings.scanned_at:
        return Outcome(state="superseded", version=newest.number)
    raise StartAgain(f"Another run published version {newest.number} meanwhile.")


def _checked_shards(
    layout: Layout, laid_out: LaidOut, assembled: Assembled, checked: Checked, store: Backend, progress: Progress
) -> list[Shard]:
    """Gives the version's shards, if every new one has passed both checks and all are still whole."""
    shards, just_read = list(layout.kept), dict[str, str]()
    for batch in laid_out.to_write:
        written = assembled.written(batch).read().shards
        # The store is asked, and not the scheduler, where a failed task can be marked as a success.
        for check in checked.CHECKS:
            receipt = checked.receipt(check, batch).find()
            if receipt is None or receipt.stamps.keys() != {shard.key for shard in written}:
                raise RunFailed(f"{check} has not passed for batch {batch}, so nothing was published.")
            just_read |= receipt.stamps
        shards += written
    soundness = Soundness(store, progress)
    soundness.remember(just_read)
    if lost := {shard.key for shard in shards} - soundness.of_shards(shards):
        raise StartAgain(f"{store.url_of(lost.pop())} was damaged or deleted during the run.")
    return shards


def _samples(laid_out: LaidOut, assembled: Assembled) -> Iterator[Sample]:
    yield from laid_out.kept
    for batch in laid_out.to_write:
        for shard, rows in assembled.with_rows(batch, laid_out):
            yield from place(rows, shard.key)


def _write_footers(shards: list[Shard], parent: Version | None, store: Backend) -> str | None:
    try:
        return Versions(store).write_footers(shards, parent)
    except (DataError, Missing) as error:
        raise StartAgain(f"A shard was damaged or deleted during the run: {error}") from error


def _write_empty_caption(settings: Settings, store: Backend) -> str | None:
    """Writes what the encoders make of "", by column and in the stored dtype, and gives the file's key."""
    import safetensors.torch

    from latentprep.schema.tensors import DTYPES

    features, wanted = Features(store), settings.dataset.recipe.empty_caption(settings.made_with.fingerprints)
    if not wanted or not all(map(features.has, wanted.values())):
        return None
    tensors = {column: features.read(name).to(DTYPES[settings.columns.dtype]) for column, name in wanted.items()}
    return Versions(store).write_file(safetensors.torch.save(tensors, {"format": str(FEATURE_FORMAT)}), ".safetensors")
