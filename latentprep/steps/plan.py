"""plan: give each sample its feature names, and cut the features that are missing into batches."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import Field

from latentprep.columns import ITEM_SIZE, LatentShape
from latentprep.errors import StartAgain
from latentprep.hashing import digest
from latentprep.media import DECODER_REVISION
from latentprep.recipes.spec import EncoderSpec
from latentprep.samples import Notice, Sample
from latentprep.steps import empty_caption
from latentprep.steps.caption_step import derived_texts
from latentprep.steps.encode import queue_work
from latentprep.steps.feeding import Work
from latentprep.steps.guards import guard_rejections, guard_removals, no_pixels
from latentprep.steps.layout import is_up_to_date, split_rejected
from latentprep.steps.plan_warnings import plan_warnings
from latentprep.steps.probe import remember_probes
from latentprep.steps.run import Run
from latentprep.steps.windows import cut_into_samples
from latentprep.store.features import IMPORTED, Inventory, text_feature
from latentprep.store.records import Record

# Encoder name -> sample id -> text. An encoder of pixels has no entry.
Texts = Mapping[str, Mapping[str, str]]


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
    encoders = run.dataset.spec.encoders
    by_input, rejections = cut_into_samples(run)
    samples = [sample for windows in by_input.values() for sample in windows]
    texts: Texts = {spec.name: _texts(run, spec, by_input) for spec in encoders if not spec.reads_pixels}
    samples = [replace(sample, features=_feature_names(run, sample, texts)) for sample in samples]

    work: dict[str, list[Work]] = {spec.name: [] for spec in encoders}
    if not is_up_to_date(run, samples):
        inventory = run.inventory()
        samples, remembered = split_rejected(run, samples, inventory)
        rejections += remembered
        work = {spec.name: _work(run, spec, samples, texts, inventory) for spec in encoders}
        for name, feature in empty_caption.features(run.settings.made_with, run.settings.columns).items():
            if feature not in inventory and all(item.feature != feature for item in work[name]):
                work[name].append(Work(feature, counted=False))

    to_encode = {name: sum(item.counted for item in items) for name, items in work.items()}
    needed = {name: len({s.features[name] for s in samples if name in s.features}) for name in work}
    planned = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(Counter(sample.bucket for sample in samples).most_common()),
        expected_bytes=sum(_expected_bytes(run, spec, samples, texts) for spec in encoders),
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


def _texts(run: Run, spec: EncoderSpec, by_input: Mapping[str, Sequence[Sample]]) -> dict[str, str]:
    if spec.caption_step is None:
        return {sample.id: sample.caption for windows in by_input.values() for sample in windows}
    derived = derived_texts(run, spec.caption_step)
    return {sample.id: text for given, text in derived.items() for sample in by_input.get(given, ())}


def _feature_names(run: Run, sample: Sample, texts: Texts) -> dict[str, str]:
    """Keys cover content and never a file's name, so that moving a file encodes nothing."""
    names = {}
    for name, used in run.settings.made_with.encoders.items():
        if used.fingerprint == IMPORTED:
            names[name] = sample.features[name]
        elif name not in texts:
            window = (sample.start or 0, sample.num_frames)
            fps = sample.fps if sample.media_type == "video" else None
            key = digest("clip", DECODER_REVISION, sample.file_sha256, window, sample.width, sample.height, fps)
            names[name] = f"{used.fingerprint}/{key}"
        elif sample.id in texts[name]:
            names[name] = text_feature(used.fingerprint, texts[name][sample.id])
    return names


def _work(run: Run, spec: EncoderSpec, samples: Sequence[Sample], texts: Texts, inventory: Inventory) -> list[Work]:
    name, settings = spec.name, run.settings
    lacking = [sample for sample in samples if name in sample.features and sample.features[name] not in inventory]
    if not lacking:
        return []
    if spec.column in settings.columns.imported:
        if not settings.reads_parquet:
            raise no_pixels(lacking, f"their imported {spec.column} is lost. Point `source` at the parquet again")
        if not settings.request.dry_run:  # which imports without storing
            raise StartAgain(f"The imported {spec.column} of {lacking[0].id} has gone.")
        return []
    unscanned = lacking if spec.reads_pixels and settings.request.kind == "backfill" else []
    if gone := [sample for sample in unscanned if sample.file_name not in run.source.entries]:
        raise no_pixels(gone, f"their files are not in {run.source.root.url}. Put them back, or refresh instead")
    # Samples with the same input share one feature.
    by_feature = {sample.features[name]: sample for sample in lacking}
    return [Work.of(feature, s, texts[name][s.id] if name in texts else None) for feature, s in by_feature.items()]


def _expected_bytes(run: Run, spec: EncoderSpec, samples: Sequence[Sample], texts: Texts) -> int:
    shape, item_size = run.settings.columns.shapes[spec.column], ITEM_SIZE[run.settings.columns.dtype]
    if isinstance(shape, LatentShape):
        return sum(math.prod(shape.of(s.width, s.height, s.num_frames)) for s in samples) * item_size
    tokens = (len(texts[spec.name].get(sample.id, "").encode()) / spec.bytes_per_token for sample in samples)
    return sum(min(math.ceil(count), shape.max_tokens) for count in tokens) * shape.width * item_size
