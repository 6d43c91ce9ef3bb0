"""publish: creates the next version file, only if it is absent. Nothing before this is visible to a reader."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from latentprep.pipeline.artifacts import Assembled, Checked, Derived, LaidOut, Outcome, Planned, Published, Settings
from latentprep.pipeline.inputs import Intake, Parent
from latentprep.pipeline.packing import place
from latentprep.pipeline.step import Out, RunId
from latentprep.schema.errors import DataError, Missing, RunFailed, StartAgain
from latentprep.schema.samples import Notice, Sample
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features
from latentprep.store.ranges import Footer
from latentprep.store.records import FORMAT
from latentprep.store.shards import Shard, intact
from latentprep.store.versions import Marks, Version, Versions


def publish(
    run_id: RunId,
    settings: Settings,
    intake: Intake,
    derived: Derived,
    planned: Planned,
    laid_out: LaidOut,
    assembled: Assembled,
    checked: Checked,
    parent: Parent,
    store: Backend,
    published: Out[Published],
) -> None:
    versions = Versions(store)
    if laid_out.summary.read().changed:
        shards, samples = _checked_shards(laid_out, assembled, checked, store)
        rejections = laid_out.rejections.read()
        warnings = intake.warnings(derived, settings.dataset.recipe.caption_steps, planned)
        version = Version(
            number=(settings.parent or 0) + 1,
            parent=settings.parent,
            commit=run_id,
            kind=settings.request.kind,
            dataset=settings.dataset.name,
            source=settings.dataset.source,
            scanned_at=settings.scanned_at,
            published_at=datetime.now(UTC),
            made_with=settings.made_with,
            columns=settings.columns,
            inputs=len(samples) + len(rejections),
            rows=len(samples),
            samples=versions.write_table(Sample, samples),
            rejections=versions.write_table(Notice, rejections),
            warnings=versions.write_table(Notice, warnings),
            shards=tuple(shards),
            footers=versions.write_table(Footer, _footers(shards, parent.version, store)),
            empty_caption=_write_empty_caption(settings, store),
        )
        if versions.commit(version):
            published.outcome.write(Outcome(state="published", version=version.number))
            return
    published.outcome.write(_without_a_new_version(settings, store))


def _without_a_new_version(settings: Settings, store: Backend) -> Outcome:
    """Either nothing has changed, or another run published first. Ours starts again, unless that one scanned later."""
    newest = Versions(store).newest_of(settings.dataset.name)
    assert newest is not None, "either it took our number, or it is our parent"
    if newest.number == settings.parent:
        if settings.request.kind == "refresh" and (rollback := Versions(store).holding(newest)):
            Marks(store, "resumed").add(rollback.number)
        return Outcome(state="unchanged", version=newest.number)
    # A backfill is there to apply new settings, which a later scan need not have done. So it is never superseded.
    if settings.request.kind == "refresh" and newest.scanned_at > settings.scanned_at:
        return Outcome(state="superseded", version=newest.number)
    raise StartAgain(f"Another run published version {newest.number} meanwhile.")


def _checked_shards(
    laid_out: LaidOut, assembled: Assembled, checked: Checked, store: Backend
) -> tuple[list[Shard], list[Sample]]:
    """Gives the version's shards and samples, if every new shard has passed both checks and all are still whole."""
    shards, samples = list(laid_out.summary.read().kept), laid_out.kept.read()
    just_read: dict[str, str] = {}
    for batch in laid_out.to_write:
        written = assembled.with_rows(batch, laid_out)
        # The store is asked, and not the scheduler, where a failed task can be marked as a success.
        for check in checked.CHECKS:
            receipt = checked.receipt(check, batch).find()
            if receipt is None or receipt.stamps.keys() != {shard.key for shard, _ in written}:
                raise RunFailed(f"{check} has not passed for batch {batch}, so nothing was published.")
            just_read |= receipt.stamps
        for shard, rows in written:
            shards.append(shard)
            samples += place(rows, shard.key)
    # A clean-up may have run while the run's lease had lapsed. None can from here on, since publish holds it.
    if lost := set(shards) - intact(store, shards, just_read):
        raise StartAgain(f"{store.url_of(lost.pop().key)} was damaged or deleted during the run.")
    return shards, samples


def _footers(shards: list[Shard], parent: Version | None, store: Backend) -> list[Footer]:
    known = Versions(store).footers(parent) if parent else {}
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(lambda s: known.get(s.key) or Footer.fetch(store, s.key, s.bytes), shards))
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
    return Versions(store).write_file(safetensors.torch.save(tensors, {"format": str(FORMAT)}), ".safetensors")
