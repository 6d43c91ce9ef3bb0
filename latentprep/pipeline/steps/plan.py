"""plan: give each sample its feature names, and cut the features that are missing into batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from pydantic import Field

from latentprep.media import DECODER_REVISION
from latentprep.pipeline import empty_caption
from latentprep.pipeline.feeding import Work
from latentprep.pipeline.guards import guard_rejections, guard_removals, no_pixels
from latentprep.pipeline.inputs import fitted
from latentprep.pipeline.plan_warnings import plan_warnings
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps.caption_step import derived_texts
from latentprep.pipeline.steps.encode import queue_work
from latentprep.pipeline.steps.layout import is_up_to_date, split_rejected
from latentprep.pipeline.steps.probe import remember_probes
from latentprep.recipes.recipe import EncoderSpec, Inputs, Pixels, encoder_of
from latentprep.schema.errors import StartAgain
from latentprep.schema.hashing import digest
from latentprep.schema.samples import Notice, Sample
from latentprep.store.features import IMPORTED, Inventory, text_feature
from latentprep.store.records import Record


class Plan(Record, frozen=True):
    inputs: int
    buckets: dict[str, int]
    expected_bytes: int  # before compression
    to_encode: dict[str, int]
    reused: dict[str, int] = Field(default_factory=dict)  # the other features that the samples need
    up_to_date: bool  # the parent has these rows already


def plan(run: Run) -> Plan:
    """Loads no model, and reads neither a clip nor a feature."""
    remember_probes(run)
    encoders = run.dataset.recipe.encoders
    by_input, rejections = fitted(run)
    inputs_of = _inputs_of(run, by_input)
    samples, expected = [], {}
    for sample in chain.from_iterable(by_input.values()):
        inputs = inputs_of(sample)
        samples.append(replace(sample, features={slot: _feature(run, sample, slot, inputs[slot]) for slot in inputs}))
        expected[sample.id] = run.planner.expected_bytes(sample, inputs)

    work: dict[str, list[Work]] = {spec.name: [] for spec in encoders}
    if not is_up_to_date(run, samples):
        inventory = run.inventory()
        samples, remembered = split_rejected(run, samples, inventory)
        rejections += remembered
        work = {spec.name: _work(run, spec, samples, inputs_of, inventory) for spec in encoders}
        for name, feature in empty_caption.features(run.settings.made_with, run.settings.columns).items():
            if feature not in inventory and all(item.feature != feature for item in work[name]):
                work[name].append(Work(feature, counted=False))

    to_encode = {name: sum(item.counted for item in items) for name, items in work.items()}
    needed = {spec.name: len({feature for _, _, feature in _needs(spec, samples)}) for spec in encoders}
    planned = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(Counter(sample.bucket for sample in samples).most_common()),
        expected_bytes=sum(expected[sample.id] for sample in samples),
        to_encode=to_encode,
        reused={name: needed[name] - to_encode[name] for name in work},
        up_to_date=is_up_to_date(run, samples),
    )
    run.save_table("plan/samples", Sample, samples)
    run.save_table("plan/rejections", Notice, sorted(rejections))
    run.save_table("plan/warnings", Notice, plan_warnings(run, by_input))
    run.save("plan", planned)
    guard_removals(run, samples, rejections)
    guard_rejections(run, len(samples), rejections)
    for spec in encoders:
        queue_work(run, spec, [] if run.settings.request.dry_run else work[spec.name])
    return planned


def _inputs_of(run: Run, by_input: Mapping[str, Sequence[Sample]]) -> Callable[[Sample], Inputs]:
    derived: dict[str, dict[str, str]] = defaultdict(dict)  # by sample id and encoder
    for spec in run.dataset.recipe.encoders:
        for given, text in derived_texts(run, spec.caption_step).items() if spec.caption_step else ():
            for sample in by_input.get(given, ()):
                derived[sample.id][spec.name] = text
    return lambda sample: run.planner.inputs(sample, derived.get(sample.id, {}))


def _feature(run: Run, sample: Sample, slot: str, given: Pixels | str) -> str:
    """Keys cover content and never a file's name, so that moving a file encodes nothing."""
    fingerprint = run.settings.made_with.encoders[encoder_of(slot)].fingerprint
    if fingerprint == IMPORTED:
        return sample.features[slot]
    if isinstance(given, str):
        return text_feature(fingerprint, given)
    start, frames, fps, width, height, fit = given.window
    timing = (start or 0, frames, fps if frames > 1 else None)
    return f"{fingerprint}/{digest('clip', DECODER_REVISION, given.file_sha256, timing, width, height, fit)}"


def _needs(spec: EncoderSpec, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str, str]]:
    """Each slot that the encoder fills, and its feature."""
    return ((s, slot, name) for s in samples for slot, name in s.features.items() if encoder_of(slot) == spec.name)


def _work(
    run: Run, spec: EncoderSpec, samples: Sequence[Sample], inputs_of: Callable[[Sample], Inputs], inventory: Inventory
) -> list[Work]:
    settings = run.settings
    needs = [(sample, slot, feature) for sample, slot, feature in _needs(spec, samples) if feature not in inventory]
    if not (lacking := [sample for sample, _, _ in needs]):
        return []
    if spec.column in settings.columns.imported:
        if not settings.reads_parquet:
            raise no_pixels(lacking, f"their imported {spec.column} is lost. Point `source` at the parquet again")
        if not settings.request.dry_run:  # which imports without storing
            raise StartAgain(f"The imported {spec.column} of {lacking[0].id} has gone.")
        return []
    if spec.reads_pixels and settings.columns.imported:
        raise no_pixels(lacking, f"they were imported without their videos, which {spec.name} needs")
    work = [Work.of(feature, inputs_of(sample)[slot]) for sample, slot, feature in needs]
    if spec.reads_pixels and settings.request.kind == "backfill":
        entries = run.source.entries
        if gone := [sample for sample, item in zip(lacking, work, strict=True) if item.file_name not in entries]:
            raise no_pixels(gone, f"their files are not in {run.source.root.url}. Put them back, or refresh instead")
    return list({item.feature: item for item in work}.values())  # samples with the same input share one feature
