"""plan: give each sample its bucket and feature names, and cut the features that are missing into batches."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from latentprep.columns import ITEM_SIZE, LatentShape
from latentprep.errors import Rejected
from latentprep.hashing import digest
from latentprep.media import DECODER_REVISION
from latentprep.media.geometry import nearest_size
from latentprep.media.timing import longest_that_fits
from latentprep.recipes.spec import EncoderSpec
from latentprep.samples import Notice, Sample
from latentprep.steps.caption_step import derived_texts
from latentprep.steps.encode import Work, queue_work
from latentprep.steps.guards import guard_rejections
from latentprep.steps.layout import is_up_to_date, split_rejected
from latentprep.steps.probe import Probe, collect_probes
from latentprep.steps.run import Run
from latentprep.store.records import Record

# Encoder name -> sample id -> text. An encoder of pixels has no entry.
Texts = Mapping[str, Mapping[str, str]]


class Plan(Record, frozen=True):
    inputs: int
    buckets: dict[str, int]
    expected_bytes: int  # before compression
    to_encode: dict[str, int]
    up_to_date: bool  # the parent has these rows already


def plan(run: Run) -> Plan:
    """Loads no model, and reads neither a clip nor a feature."""
    recipe = run.dataset.spec
    samples, rejections = _fit_to_buckets(run)
    texts: Texts = {
        spec.name: derived_texts(run, spec.caption_step) if spec.caption_step else {s.id: s.caption for s in samples}
        for spec in recipe.encoders
        if not spec.reads_pixels
    }
    samples = [replace(sample, features=_feature_names(run, sample, texts)) for sample in samples]

    work: dict[str, list[Work]] = {spec.name: [] for spec in recipe.encoders}
    if not (up_to_date := is_up_to_date(run, samples)):
        inventory = run.features.inventory(used.fingerprint for used in run.settings.made_with.encoders.values())
        samples, remembered = split_rejected(run, samples, inventory)
        rejections += remembered
        up_to_date = bool(remembered) and is_up_to_date(run, samples)
        for name in work if not up_to_date else ():
            # Samples with the same input share one feature.
            missing = {s.features[name]: s for s in samples if name in s.features and s.features[name] not in inventory}
            work[name] = [
                Work.of(feature, s, texts[name][s.id] if name in texts else None) for feature, s in missing.items()
            ]

    planned = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(Counter(sample.bucket for sample in samples).most_common()),
        expected_bytes=sum(_expected_bytes(run, spec, s, texts) for spec in recipe.encoders for s in samples),
        to_encode={name: len(items) for name, items in work.items()},
        up_to_date=up_to_date,
    )
    run.save_table("plan/samples", Sample, samples)
    run.save_table("plan/rejections", Notice, sorted(rejections))
    run.save("plan", planned)
    guard_rejections(run, len(samples), rejections)
    for spec in recipe.encoders:
        queue_work(run, spec, work[spec.name])
    return planned


def _fit_to_buckets(run: Run) -> tuple[list[Sample], list[Notice]]:
    probes, sizes = collect_probes(run), run.dataset.sizes
    size_for = cache(lambda width, height: nearest_size(sizes, width, height))
    samples, rejections = [], run.load_table("scan/rejections", Notice)
    for sample in run.load_table("scan/samples", Sample):
        try:
            samples.append(_fit(run, sample, probes[sample.file_name], size_for))
        except Rejected as rejected:
            rejections.append(sample.notice(rejected.reason, rejected.detail))
    return samples, rejections


def _fit(run: Run, sample: Sample, probe: Probe, size_for: Callable[[int, int], tuple[int, int]]) -> Sample:
    if probe.reason:
        raise Rejected(probe.reason, probe.detail)
    width, height = size_for(probe.width, probe.height)
    return replace(
        sample,
        file_sha256=probe.sha256,
        file_width=probe.width,
        file_height=probe.height,
        file_duration=probe.duration,
        file_fps=probe.fps,
        width=width,
        height=height,
        num_frames=longest_that_fits(run.dataset.frames, run.dataset.fps, probe.duration, probe.fps),
        fps=run.dataset.fps,
    )


def _feature_names(run: Run, sample: Sample, texts: Texts) -> dict[str, str]:
    """Keys cover content and never a file's name, so that moving a file encodes nothing."""
    names = {}
    for name, used in run.settings.made_with.encoders.items():
        if name not in texts:
            window = (0, sample.num_frames)
            key = digest("clip", DECODER_REVISION, sample.file_sha256, window, sample.width, sample.height, sample.fps)
            names[name] = f"{used.fingerprint}/{key}"
        elif sample.id in texts[name]:
            names[name] = f"{used.fingerprint}/{digest('text', texts[name][sample.id])}"
    return names


def _expected_bytes(run: Run, spec: EncoderSpec, sample: Sample, texts: Texts) -> int:
    shape, item_size = run.settings.columns.shapes[spec.column], ITEM_SIZE[run.settings.columns.dtype]
    if isinstance(shape, LatentShape):
        return math.prod(shape.of(sample.width, sample.height, sample.num_frames)) * item_size
    tokens = len(texts[spec.name].get(sample.id, "").encode()) / spec.bytes_per_token
    return min(math.ceil(tokens), shape.max_tokens) * shape.width * item_size
