"""scan: begin a run. Lists the source, pairs files with captions, and freezes the settings."""

from dataclasses import replace
from datetime import UTC, datetime

from latentprep.config.dataset_file import Dataset
from latentprep.encoders.checkpoint import Checkpoint, identify
from latentprep.media import DECODER_REVISION
from latentprep.pipeline.guards import guard_hold, guard_recipe, guard_unattended
from latentprep.pipeline.plan_warnings import FOUND_BY_PLAN
from latentprep.pipeline.run import Request, Run, Settings, new_run_id
from latentprep.pipeline.steps.probe import queue_probes
from latentprep.recipes import get_recipe
from latentprep.schema.columns import Columns, Latents
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice, Sample, input_of, sample_id
from latentprep.sources import Source
from latentprep.sources.listing import Listing
from latentprep.store.backend import Backend
from latentprep.store.conditional import require_conditional_writes
from latentprep.store.features import IMPORTED
from latentprep.store.locations import Opener
from latentprep.store.versions import EncoderUsed, Provenance, Version, Versions, VideoUsed


def scan(dataset: Dataset, request: Request, store: Backend, opener: Opener, progress: Progress) -> Run:
    # The parent is read before the source, so that this run's view is never older than its parent's.
    parent = Versions(store).newest_of(dataset.name)
    guard_hold(request, parent, Versions(store))
    started_at = datetime.now(UTC)
    source = Source(dataset, store, opener)
    if parquet := source.parquet_stamps() if _may_import(source, dataset, request, parent) else {}:
        listing, scanned_at, imported = Listing(stamps=parquet), started_at, True
    elif request.kind == "backfill":
        if parent is None:
            raise SettingsError(f"{store.url} has no version to backfill, and the source holds no parquet to import.")
        guard_recipe(dataset, parent)
        listing, scanned_at = _listing_of(parent, Versions(store)), parent.scanned_at
        imported = bool(parent.columns.imported)
    else:
        listing, scanned_at, imported = source.pair_with_captions(), started_at, False
        if not listing.samples and not listing.rejections:
            raise RunFailed(f"{dataset.source} holds no clips. Put clip.mp4 beside clip.txt, or give a manifest.")

    recipe = dataset.recipe
    checkpoint = identify(dataset.checkpoint or recipe.checkpoint, recipe, store)
    planner = recipe.planner(dataset, checkpoint)
    taken = tuple(spec.column for spec in recipe.encoders if imported and spec.column in recipe.importable)
    columns = planner.columns.model_copy(update={"imported": taken})
    settings = Settings(
        request=request,
        dataset=dataset,
        source_root=source.files.root.url,
        scanned_at=scanned_at,
        parent=parent.number if parent else None,
        reads_parquet=bool(parquet),
        checkpoint=checkpoint,
        made_with=_provenance(dataset, checkpoint, columns, planner.latents),
        columns=columns,
    )
    guard_unattended(settings, parent)
    if not request.dry_run:
        require_conditional_writes(store)
    run = Run(new_run_id(started_at), store, settings, opener, progress)
    with run.lease_released_on_error():
        run.save("settings", settings)
        run.save_table("scan/samples", Sample, listing.samples)
        run.save_table("scan/rejections", Notice, listing.rejections)
        run.save_table("scan/warnings", Notice, listing.warnings)
        queue_probes(run, listing.stamps)
    return run


def _may_import(source: Source, dataset: Dataset, request: Request, parent: Version | None) -> bool:
    """A dataset stays what it is, despite a stray clip among its parquet or a metadata.parquet among its clips."""
    if not dataset.recipe.importable:
        return False
    if parent and parent.source == dataset.source:
        return bool(parent.columns.imported)
    return not source.has_clips() or (parent is None and request.kind == "backfill")


def _listing_of(version: Version, versions: Versions) -> Listing:
    """A backfill's inputs. They were measured before, so there is nothing to probe."""
    samples, rejections = versions.samples(version), versions.rejections(version)
    steps = get_recipe(version.columns.recipe).caption_steps
    found_anew = {*FOUND_BY_PLAN, *(reason for step in steps for reason in step.reasons)}
    warnings = [warning for warning in versions.warnings(version) if warning.reason not in found_anew]
    if version.columns.imported:
        return Listing(samples, rejections, warnings)
    # The windows of an input become that input again, to be cut by today's settings.
    inputs = {input_of(sample): sample for sample in samples}
    samples = [replace(s, id=sample_id(*key, s.span_start)) for key, s in inputs.items()]
    return Listing(samples, [each for each in rejections if input_of(each) not in inputs], warnings)


def _provenance(dataset: Dataset, checkpoint: Checkpoint, columns: Columns, latents: Latents) -> Provenance:
    encoders, video = {}, None
    for spec in dataset.recipe.encoders:
        imported = spec.column in columns.imported
        precision = None if imported else dataset.precision_of(spec)
        fingerprint = IMPORTED if imported else checkpoint.fingerprint(spec, precision)
        encoders[spec.name] = EncoderUsed(column=spec.column, fingerprint=fingerprint, precision=precision)
    if dataset.recipe.video:
        video = VideoUsed(sizes=dataset.size_names, frames=dataset.frames, fps=dataset.fps, clips=dataset.video.clips)
    return Provenance(
        checkpoint=checkpoint.location,
        checkpoint_commit=checkpoint.commit,
        stand_in=checkpoint.stand_in,
        encoders=encoders,
        decoder_revision=DECODER_REVISION,
        video=video,
        options=dataset.options,
        latents=None if columns.imported else latents,
    )
