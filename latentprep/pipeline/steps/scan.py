"""scan: begins a run. Lists the source, pairs files with captions, and freezes the settings."""

from dataclasses import replace
from datetime import UTC, datetime

from latentprep.encoders.checkpoint import Checkpoint
from latentprep.media import DECODER_REVISION
from latentprep.pipeline.artifacts import Request, Scanned, Settings
from latentprep.pipeline.guards import guard_hold, guard_recipe, guard_unattended
from latentprep.pipeline.plan_warnings import FOUND_BY_PLAN
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Out
from latentprep.recipes import get_recipe
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.identify import identify
from latentprep.schema.columns import Columns, Latents, VideoUsed
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import IMPORTED, input_of, sample_id
from latentprep.sources.kinds import Probe, Source
from latentprep.sources.listing import Listing
from latentprep.sources.scanning import Scanner
from latentprep.store.backend import Backend
from latentprep.store.conditional import require_conditional_writes
from latentprep.store.index import Index, Stamped
from latentprep.store.locations import Opener
from latentprep.store.runs import File, cut, new_run_id
from latentprep.store.versions import EncoderUsed, Provenance, Version, Versions


def scan(dataset: Dataset, request: Request, store: Backend, opener: Opener, progress: Progress) -> Run:
    # The parent is read before the source, so that this run's view is never older than its parent's.
    versions = Versions(store)
    parent = versions.newest_of(dataset.name)
    guard_hold(request, parent, versions)
    started_at = datetime.now(UTC)
    source = Scanner(dataset, dataset.recipe.manifest_keys, store, opener)
    if parquet := source.parquet_stamps() if _may_import(source, dataset, request, parent) else {}:
        listing, scanned_at, imported = Listing(stamps=parquet), started_at, True
    elif request.kind == "backfill":
        if parent is None:
            raise SettingsError(f"{store.url} has no version to backfill, and the source holds no parquet to import.")
        guard_recipe(dataset, parent)
        listing, scanned_at = _listing_of(parent, versions), parent.scanned_at
        imported = bool(parent.columns.imported)
    else:
        listing, scanned_at, imported = source.pair_with_captions(), started_at, False
        if not listing.samples and not listing.rejections:
            raise RunFailed(f"{dataset.source} holds no clips. Put clip.mp4 beside clip.txt, or give a manifest.")

    recipe = dataset.recipe
    checkpoint = identify(dataset.checkpoint_location, recipe, store)
    planner = recipe.planner(dataset, checkpoint)
    columns = planner.columns.model_copy(update={"imported": recipe.importable if imported else ()})
    settings = Settings(
        request=request,
        dataset=dataset,
        source_root=source.files.root.url,
        scanned_at=scanned_at,
        parent=parent.number if parent else None,
        reads_parquet=bool(parquet),
        checkpoint=checkpoint,
        made_with=_provenance(dataset, checkpoint, columns, planner.video),
        columns=columns,
    )
    guard_unattended(settings, parent)
    if not request.dry_run:
        require_conditional_writes(store)
    run = Run(new_run_id(started_at), store, settings, opener, progress)
    with run.lease_released_on_error():
        File(run.writable_folder, "settings", Settings).write(settings)
        _hand_over(listing, run.source, store, Scanned(run.writable_folder))
    return run


def _hand_over(listing: Listing, source: Source, store: Backend, scanned: Out[Scanned]) -> None:
    """Writes the listing, and splits its files into those that the index knows and batches of the rest."""
    index = Index(store, source.index_name, Probe)
    known = source.still_valid([found for name, stamp in listing.stamps.items() if (found := index.get(name, stamp))])
    names = {found.file_name for found in known}
    unknown = [Stamped(name, stamp) for name, stamp in listing.stamps.items() if name not in names]
    scanned.samples.write(listing.samples)
    scanned.rejections.write(listing.rejections)
    scanned.warnings.write(listing.warnings)
    scanned.known.write(known)
    scanned.to_probe.write(cut(unknown, lambda _: 1, source.files_per_batch))


def _may_import(source: Scanner, dataset: Dataset, request: Request, parent: Version | None) -> bool:
    """Whether to look for parquet. A stray clip, or a stray parquet file, does not change a dataset's kind."""
    if not dataset.recipe.importable:
        return False
    if parent and parent.source == dataset.source:
        return bool(parent.columns.imported)
    return not source.has_clips() or (parent is None and request.kind == "backfill")


def _listing_of(version: Version, versions: Versions) -> Listing:
    """Turns a version's samples back into inputs, for a backfill."""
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


def _provenance(dataset: Dataset, checkpoint: Checkpoint, columns: Columns, video: VideoUsed | None) -> Provenance:
    encoders, latents = {}, dict[str, Latents]()
    for spec in dataset.recipe.encoders:
        column = spec.outputs[0].column
        if column in columns.imported:  # a file says neither which weights made a tensor, nor how it is scaled
            encoders[spec.name] = EncoderUsed(column=column, fingerprint=IMPORTED, precision=None)
            continue
        precision = dataset.precision_of(spec)
        fingerprint = checkpoint.fingerprint(spec, precision)
        encoders[spec.name] = EncoderUsed(column=column, fingerprint=fingerprint, precision=precision)
        latents |= {o.column: checkpoint.from_config(spec, o.normalisation) for o in spec.outputs if o.normalisation}
    main_latent = next(output.column for output in dataset.recipe.outputs if output.role == "latent")
    return Provenance(
        checkpoint=checkpoint.location,
        checkpoint_commit=checkpoint.commit,
        stand_in=checkpoint.stand_in,
        encoders=encoders,
        decoder_revision=DECODER_REVISION,
        video=video,
        options=dataset.options,
        latents=latents.pop(main_latent, None),
        other_latents=latents,
    )
