"""plan: cuts inputs into samples, names each sample's features, and cuts those that are missing into batches.

It loads no model, and reads neither a clip nor a feature.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from latentprep.encoders.spec import EncoderSpec, feature_of
from latentprep.pipeline.artifacts import Derived, Plan, Planned, Settings, Work
from latentprep.pipeline.guards import guard_imported_sizes, guard_rejections, guard_removals
from latentprep.pipeline.inputs import Intake, Parent
from latentprep.pipeline.plan_warnings import plan_warnings
from latentprep.pipeline.step import Out
from latentprep.recipes.recipe import Inputs, Planner
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import IMPORTED, Sample, encoder_of
from latentprep.sources.kinds import Probe, Source
from latentprep.sources.listing import Listing
from latentprep.store.backend import Backend
from latentprep.store.features import Features, Inventory
from latentprep.store.index import Index
from latentprep.store.runs import cut

# A batch must be long enough to pay for starting a container and loading its model: minutes on a large GPU.
_PIXELS_PER_BATCH = 128 * 848 * 480 * 121
_CHARACTERS_PER_BATCH = 16_000_000


def plan(
    settings: Settings,
    planner: Planner,
    intake: Intake,
    derived: Derived,
    parent: Parent,
    store: Backend,
    planned: Out[Planned],
) -> dict[str, int]:
    """Gives the number of inputs that each encoder has to encode."""
    if intake.scanned.to_probe.sizes():  # here, so that the batches of probe never race to write the index
        Index(store, intake.source.index_name, Probe).replace(intake.probes().values())
    encoders, listing = settings.dataset.recipe.encoders, intake.measured()
    by_input, rejections = _fit(planner, listing), listing.rejections
    inputs_of = _inputs_of(planner, encoders, derived, by_input)
    name_features = _feature_namer(encoders, settings.made_with.fingerprints)
    samples, expected_bytes = [], {}
    for sample in chain.from_iterable(by_input.values()):
        inputs = inputs_of(sample)
        samples.append(replace(sample, features=name_features(sample, inputs)))
        expected_bytes[sample.id] = planner.expected_bytes(sample, inputs)

    work: dict[str, list[Work]] = {spec.name: [] for spec in encoders}
    if not (up_to_date := parent.has_rows(samples)):
        fingerprints = settings.made_with.fingerprints
        inventory = Features(store).inventory(fingerprints.values(), settings.dataset.decode_timeout)
        samples, remembered = inventory.split_rejected(samples)
        rejections += remembered
        up_to_date = bool(remembered) and parent.has_rows(samples)
        for spec in encoders:
            work[spec.name] = _work(spec, fingerprints[spec.name], samples, inputs_of, inventory, intake.source)

    to_encode = {name: sum(item.counted for item in items) for name, items in work.items()}
    needed = {spec.name: len({feature for *_, feature in _needs(spec, samples)}) for spec in encoders}
    summary = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(Counter(sample.bucket for sample in samples).most_common()),
        expected_bytes=sum(expected_bytes[sample.id] for sample in samples),
        to_encode=to_encode,
        reused={name: needed[name] - to_encode[name] for name in needed},
        up_to_date=up_to_date,
    )
    planned.samples.write(samples)
    planned.rejections.write(sorted(rejections))
    planned.warnings.write(plan_warnings(settings, store, by_input))
    planned.summary.write(summary)
    # The guards come after the writes, so that the report of a run which they stop can show why.
    guard_imported_sizes(settings, parent.version, samples)
    guard_removals(settings, parent.samples, samples, rejections)
    guard_rejections(settings, len(samples), rejections)
    for spec in encoders:
        planned.work(spec).write([] if settings.request.dry_run else _in_batches(spec, work[spec.name]))
    return to_encode


def _fit(planner: Planner, listing: Listing) -> dict[str, list[Sample]]:
    """Gives each input's samples, by the input's id. An input that gives none is added to the listing's rejections."""
    by_input = {}
    for given in listing.samples:
        try:
            by_input[given.id] = [given] if given.imported else planner.fit(given)
        except Rejected as rejected:
            listing.rejections.append(given.notice(rejected.reason, rejected.detail))
    return by_input


def _inputs_of(
    planner: Planner, encoders: Sequence[EncoderSpec], derived: Derived, by_input: Mapping[str, Sequence[Sample]]
) -> Callable[[Sample], Inputs]:
    texts: dict[str, dict[str, str]] = defaultdict(dict)  # by sample id and encoder
    for spec in encoders:
        for each in derived.texts(spec.caption_step).read() if spec.caption_step else ():
            for sample in by_input.get(each.id, ()):
                texts[sample.id][spec.name] = each.text
    return lambda sample: planner.inputs(sample, texts.get(sample.id, {}))


def _feature_namer(
    encoders: Sequence[EncoderSpec], fingerprints: Mapping[str, str]
) -> Callable[[Sample, Inputs], dict[str, str]]:
    specs = {spec.name: spec for spec in encoders}

    def name_features(sample: Sample, inputs: Inputs) -> dict[str, str]:
        features = {}
        for slot, given in inputs.items():
            spec = specs[encoder_of(slot)]
            fingerprint = fingerprints[spec.name]
            features[slot] = sample.features[slot] if fingerprint == IMPORTED else feature_of(fingerprint, given)
            if len(spec.outputs) > 1:
                features |= zip(spec.slots(slot), spec.features(features[slot]), strict=True)
        return features

    return name_features


def _needs(spec: EncoderSpec, samples: Sequence[Sample]) -> Iterator[tuple[Sample, str, str]]:
    """Gives each input that the encoder has in these samples: its sample, its slot and its first feature."""
    for sample in samples:
        for slot, feature in sample.features.items():
            if slot.partition(".")[0] == spec.name and ":" not in slot:
                yield sample, slot, feature


def _work(
    spec: EncoderSpec,
    fingerprint: str,
    samples: Sequence[Sample],
    inputs_of: Callable[[Sample], Inputs],
    inventory: Inventory,
    source: Source,
) -> list[Work]:
    """Lists the encoder's inputs whose features are not all stored. Samples with the same input share one."""
    lacking = [
        (sample, Work.of(feature, inputs_of(sample)[slot]))
        for sample, slot, feature in _needs(spec, samples)
        if not all(name in inventory for name in spec.features(feature))
    ]
    if lacking and fingerprint == IMPORTED:
        source.imports_missing(spec.outputs[0].column, [sample for sample, _ in lacking])
        return []
    if spec.reads_files:
        source.require_files(spec.name, [(sample, item.file_name) for sample, item in lacking])
    work = {item.feature: item for _, item in lacking}
    empty_caption = list(spec.empty_caption(fingerprint).values())
    if not all(name in inventory for name in empty_caption):
        work.setdefault(empty_caption[0], Work(empty_caption[0], counted=False))
    return list(work.values())


def _in_batches(spec: EncoderSpec, work: Sequence[Work]) -> list[list[Work]]:
    # Texts of like length share a pass of the model, and a file's windows share a pass of the decoder.
    in_order = sorted(work, key=lambda item: (len(item.text), item.file_name, item.start))
    return cut(in_order, Work.cost, _PIXELS_PER_BATCH if spec.reads_files else _CHARACTERS_PER_BATCH)
