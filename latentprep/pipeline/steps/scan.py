"""scan: begins a run. Lists the source, pairs files with captions, and freezes the settings."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from latentprep.config.reading import Parts, Reading
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.media import DECODER_REVISION
from latentprep.pipeline.artifacts import Request, Scanned, Settings
from latentprep.pipeline.guards import (
    guard_damage,
    guard_empty_source,
    guard_hold,
    guard_import,
    guard_recipe,
    guard_unattended,
)
from latentprep.pipeline.plan_warnings import FOUND_BY_PLAN
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Out
from latentprep.pipeline.unchanged import LastRefresh
from latentprep.recipes import get_recipe
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.identify import identify
from latentprep.recipes.recipe import Planner
from latentprep.schema.columns import Columns, Latents
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import IMPORTED, Sample, input_of, sample_id
from latentprep.sources.composition import Composition, DatasetFiles, with_captions
from latentprep.sources.kinds import Probe, Source, measured_by_earlier_release
from latentprep.sources.listing import Listing
from latentprep.sources.scanning import Scanner
from latentprep.store.backend import Backend
from latentprep.store.conditional import require_conditional_writes
from latentprep.store.index import Stamped
from latentprep.store.locations import Opener
from latentprep.store.marks import Marks
from latentprep.store.runs import File, cut, new_run_id
from latentprep.store.scratch import Spool, Strings
from latentprep.store.version_file import EncoderUsed, Provenance, Version
from latentprep.store.versions import Versions

_NEED_THE_SOURCE = ("captions.default", "select.exclude", "select.where", "select.limit")


def scan(dataset: Dataset, request: Request, store: Backend, opener: Opener, progress: Progress) -> Run:
    # The parent is read before the source, so that this run's view is never older than its parent's.
    versions = Versions(store)
    head = versions.head(dataset.name)
    parent, damage = head.parent, head.damage
    guard_hold(request, parent, versions)
    started_at = datetime.now(UTC)
    source = Composition(dataset, dataset.recipe.manifest_keys, store, opener)
    lone = source.lone
    parquet = lone.parquet_files() if lone and _may_import(lone, dataset, request, parent) else Spool(Stamped)
    from_parent = request.kind == "backfill" and not parquet
    guard_damage(request, damage, from_parent)
    if from_parent:
        if parent is None:
            raise SettingsError(f"{store.url} has no version to backfill, and the source holds no parquet to import.")
        guard_recipe(dataset, parent)
    if imported := bool(parent.columns.imported if parent and from_parent else parquet):
        guard_import(dataset)

    @cache
    def identified() -> Checkpoint:
        return identify(dataset.checkpoint_location, dataset.recipe, store, dataset.encoder_locations)

    def frozen(kept: dict[str, str]) -> Settings:
        """Called as late as can be, so that a mistake in the source is reported without a look at the checkpoint."""
        recipe, checkpoint = dataset.recipe, identified()
        planner = recipe.planner(dataset, checkpoint)
        columns = planner.columns.model_copy(update={"imported": recipe.importable if imported else ()}).keeping(kept)
        roots = {name: files.root.url for name, files in source.files.by_source.items()}
        composed = _composed(dataset, parent if from_parent else None)
        made_with = _provenance(dataset, checkpoint, columns, planner, composed)
        return Settings(
            request=request,
            dataset=dataset,
            source_root=roots.pop("", ""),
            source_roots=roots,
            scanned_at=parent.scanned_at if parent and from_parent else started_at,
            parent=parent.number if parent else None,
            planned_number=head.next_number,
            follows_damage=damage is not None,
            reads_parquet=bool(parquet),
            checkpoint=checkpoint,
            made_with=made_with,
            columns=columns.with_scaling(made_with.scaling, parent.columns if parent else None),
            source_digest=source.files.digest if request.kind == "refresh" else "",
        )

    # A dry run lists every input, and so plans in full.
    may_end_early = parent and request.kind == "refresh" and not request.dry_run and not damage
    last = LastRefresh.find(store) if may_end_early else None
    has_same_source = last is not None and last.source == source.files.digest
    as_before = frozen(parent.columns.kept_types) if parent and has_same_source else None
    if last and parent and as_before and last.still_holds(as_before, parent, store, progress):
        listing, settings = None, as_before.model_copy(update={"unchanged": last.findings})
    else:
        if parent and from_parent:
            listing = _listing_of(parent, versions, source.files, dataset)
        else:
            with guard_empty_source(parent):
                listing = Listing(files=parquet) if parquet else source.listing()
        settings = frozen(listing.kept).model_copy(update={} if listing.lasting else {"source_digest": ""})

    guard_unattended(settings, parent)
    if not request.dry_run:
        require_conditional_writes(store)
        if not head.is_marked:
            Marks(store, "published").add(head.next_number - 1)
    run = Run(new_run_id(started_at), store, settings, opener, progress)
    with run.lease_released_on_error():
        File(run.writable_folder, "settings", Settings).write(settings)
        if listing:
            _hand_over(listing, run.source, store, Scanned(run.writable_folder))
    return run


def _hand_over(listing: Listing, source: Source, store: Backend, scanned: Out[Scanned]) -> None:
    """Writes the listing, and splits its files into those that the index knows and batches of the rest."""
    index, seen, unknown = source.index(store), Strings(), Spool(Stamped)

    def known() -> Iterator[Probe]:
        for file in (file for file in listing.files if seen.add(file.file_name)):
            if (found := index.get(file.file_name, file.stamp)) and source.still_valid(found):
                yield found
            else:
                unknown.append(file)

    scanned.samples.write(listing.samples)
    scanned.rejections.write(listing.rejections)
    scanned.warnings.write(listing.warnings)
    if listing.excluded:
        scanned.excluded.write(listing.excluded)
    scanned.known.write(known(), source.files_per_batch)
    scanned.to_probe.write(cut(unknown, lambda _: 1, len(unknown), source.files_per_batch))


def _may_import(source: Scanner, dataset: Dataset, request: Request, parent: Version | None) -> bool:
    """Whether to look for parquet. A stray clip, or a stray parquet file, does not change a dataset's kind."""
    if not dataset.recipe.importable:
        return False
    if parent and parent.source == dataset.source:
        return bool(parent.columns.imported)
    return not source.has_clips() or (parent is None and request.kind == "backfill")


def _listing_of(version: Version, versions: Versions, files: DatasetFiles, dataset: Dataset) -> Listing:
    """Turns a version's samples back into inputs, for a backfill."""
    samples, rejections = versions.samples(version), versions.rejections(version)
    steps = get_recipe(version.columns.recipe).caption_steps
    found_anew = {*FOUND_BY_PLAN, *(reason for step in steps for reason in step.reasons)}
    warnings = [warning for warning in versions.warnings(version) if warning.reason not in found_anew]
    if version.columns.imported:
        return Listing(rejections, warnings, Spool(Sample, samples))
    # The windows of an input become that input again, to be cut by today's settings.
    seen = Strings()
    firsts = (sample for sample in samples if seen.add(sample_id(*input_of(sample))))
    parts, names = Parts(dataset.parts), {part.name for part in dataset.sources}

    def as_input(first: Sample) -> Sample:
        if first.file_name.partition("/")[0] not in names and dataset.sources:
            raise SettingsError(f"sources: none is the source of {first.file_name}. Refresh instead of a backfill.")
        captions = parts.of(first.file_name).captions
        return with_captions(replace(first, id=sample_id(*input_of(first), first.span_start)), captions)

    inputs = Spool(Sample, map(as_input, firsts))
    # Without a new probe, today's frames of a file would be stored under the key of its earlier ones.
    stale = (name for sample in inputs for name, _ in measured_by_earlier_release(sample) if name in files)
    to_probe = Spool(Stamped, (Stamped(name, files.stamp(name)) for name in stale))
    rejections = [each for each in rejections if sample_id(*input_of(each)) not in seen]
    return Listing(rejections, warnings, inputs, to_probe, kept=version.columns.kept_types)


def _provenance(
    dataset: Dataset, checkpoint: Checkpoint, columns: Columns, planner: Planner, composed: dict[str, str]
) -> Provenance:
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
        checkpoint=dataset.checkpoint_in_words,
        checkpoint_commit=checkpoint.commit,
        stand_in=checkpoint.stand_in,
        encoders=encoders,
        decoder_revision=DECODER_REVISION,
        video=planner.video,
        image_sizes=planner.image_sizes,
        options=dataset.options,
        composed=composed,
        latents=latents.pop(main_latent, None),
        other_latents=latents,
    )


def _composed(dataset: Dataset, backfilled: Version | None) -> dict[str, str]:
    """Words the settings that shape a version and are not in its other records, for its page and for `diff`."""

    def words_for(settings: Reading, sections: set[str]) -> dict[str, str]:
        given = settings.model_dump(mode="json", include=sections, exclude_defaults=True)
        values = {f"{section}.{key}": value for section, keys in given.items() for key, value in keys.items()}
        return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}

    found = words_for(dataset, {"captions", "select", "curate"})
    sections = {"captions", "select", "curate", "video", "image"}
    shared = words_for(dataset, sections)
    for part in dataset.sources:
        own = words_for(part, sections) | ({"repeats": str(part.repeats)} if part.repeats > 1 else {})
        keys = (key for key in shared | own if key != "select.limit" or key in own)  # a limit is not handed down
        found |= {f"{part.name}.{key}": own.get(key, "the default") for key in keys if own.get(key) != shared.get(key)}
    if backfilled is None:
        return found
    # A backfill does not read the source, so its rows were selected as the last version's were.
    before = {key: words for key, words in backfilled.made_with.composed.items() if key.endswith(_NEED_THE_SOURCE)}
    return {key: words for key, words in found.items() if not key.endswith(_NEED_THE_SOURCE)} | before
