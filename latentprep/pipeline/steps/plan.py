"""plan: cuts inputs into samples, names each sample's features, and cuts those that are missing into batches.

It loads no model, and reads neither a clip nor a feature.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from latentprep.encoders.spec import feature_of
from latentprep.pipeline.artifacts import Derived, DerivedText, Plan, Planned, Settings
from latentprep.pipeline.guards import guard_imported_sizes, guard_rejections, guard_removals
from latentprep.pipeline.inputs import Intake, Parent
from latentprep.pipeline.plan_warnings import PlanWarnings
from latentprep.pipeline.step import Out
from latentprep.pipeline.work import EncoderWork
from latentprep.recipes.recipe import Inputs, Planner
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import IMPORTED, Notice, Sample, encoder_of, input_of, sample_id
from latentprep.sources.listing import Notices
from latentprep.store.backend import Backend
from latentprep.store.inventory import Inventory
from latentprep.store.scratch import Keyed, Spool


def plan(
    settings: Settings,
    planner: Planner,
    intake: Intake,
    derived: Derived,
    parent: Parent,
    inventory: Inventory,
    store: Backend,
    planned: Out[Planned],
) -> dict[str, int]:
    """Gives the number of inputs that each encoder has to encode."""
    if settings.unchanged:
        return settings.unchanged.plan.to_encode
    index = intake.source.index(store)
    # Here, so that the batches of probe never race to write it. A backfill has probed nothing, and leaves it alone.
    if intake.scanned.to_probe.sizes() or (intake.probes and index.pieces):
        index.write(intake.probes)
    namer, notices, warnings = _Namer(settings, planner, derived), Notices(), PlanWarnings(settings, store)
    samples = Spool(Sample, _fitted(planner, intake, namer, notices, warnings))
    rejections = notices.rejections

    up_to_date = parent.has_rows(samples)
    if not up_to_date and inventory.has_rejections:
        samples = Spool(Sample, _not_known_to_fail(samples, inventory, namer, rejections))
        up_to_date = parent.has_rows(samples)
    fingerprints, encoders = settings.made_with.fingerprints, settings.dataset.recipe.encoders
    work = {spec.name: EncoderWork(spec, fingerprints[spec.name], intake.source) for spec in encoders}
    buckets = Counter[str]()
    for sample in samples:
        buckets[sample.bucket] += 1
        for its_work in work.values():
            its_work.add(sample, namer.inputs_of, None if up_to_date else inventory)
    for its_work in () if up_to_date else work.values():
        its_work.finish(inventory)

    summary = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(buckets.most_common()),
        expected_bytes=namer.expected_bytes,
        to_encode={name: each.to_encode for name, each in work.items()},
        reused={name: each.reused for name, each in work.items()},
        up_to_date=up_to_date,
        stored_rejections=tuple(sorted(inventory.rejections_used)),
        lasting=all(found.stamp for found in intake.probes),
    )
    planned.samples.write(samples)
    planned.rejections.write(sorted(rejections))
    planned.warnings.write([*notices.warnings, *warnings.found()])
    planned.summary.write(summary)
    # The guards come after the writes, so that the report of a run which they stop can show why.
    guard_imported_sizes(settings, parent.version, samples)
    if not up_to_date:
        guard_removals(settings, parent.samples, samples, rejections)
    guard_rejections(settings, len(samples), rejections)
    for spec in encoders:
        planned.work(spec).write([] if settings.request.dry_run else work[spec.name].batches())
    return summary.to_encode


class _Namer:
    """Names samples' features, and keeps the expected size of the rows of the samples that it has named."""

    def __init__(self, settings: Settings, planner: Planner, derived: Derived) -> None:
        self._planner, self._fingerprints = planner, settings.made_with.fingerprints
        self._specs = {spec.name: spec for spec in settings.dataset.recipe.encoders}
        self._texts = {
            name: Keyed(DerivedText, derived.texts(spec.caption_step))
            for name, spec in self._specs.items()
            if spec.caption_step
        }
        self.expected_bytes = 0

    def inputs_of(self, sample: Sample) -> Inputs:
        # The caption steps came before an input was cut into windows, and know it by the id that it had then.
        given = sample.id if sample.imported else sample_id(*input_of(sample), sample.span_start)
        texts = {name: found.text for name, by_id in self._texts.items() if (found := by_id.get(given))}
        return self._planner.inputs(sample, texts)

    def named(self, sample: Sample) -> Sample:
        inputs, features = self.inputs_of(sample), {}
        for slot, given in inputs.items():
            spec = self._specs[encoder_of(slot)]
            fingerprint = self._fingerprints[spec.name]
            features[slot] = sample.features[slot] if fingerprint == IMPORTED else feature_of(fingerprint, given)
            if len(spec.outputs) > 1:
                features |= zip(spec.slots(slot), spec.features(features[slot]), strict=True)
        self.expected_bytes += self._planner.expected_bytes(sample, inputs)
        return replace(sample, features=features)

    def forget(self, sample: Sample) -> None:
        self.expected_bytes -= self._planner.expected_bytes(sample, self.inputs_of(sample))


def _fitted(
    planner: Planner, intake: Intake, namer: _Namer, notices: Notices, warnings: PlanWarnings
) -> Iterator[Sample]:
    """Gives each input's samples, with their features named. An input that gives none is added to the rejections."""
    for given in intake.measured(notices):
        try:
            samples = [given] if given.imported else planner.fit(given)
        except Rejected as rejected:
            notices.rejections.append(given.notice(rejected.reason, rejected.detail))
        else:
            warnings.look_at(samples[0])
            yield from map(namer.named, samples)


def _not_known_to_fail(
    samples: Spool[Sample], inventory: Inventory, namer: _Namer, rejections: list[Notice]
) -> Iterator[Sample]:
    """Moves the samples that an earlier run could not encode to the rejections."""
    for sample in samples:
        if rejection := inventory.rejection_of(sample):
            rejections.append(rejection)
            namer.forget(sample)
        else:
            yield sample
