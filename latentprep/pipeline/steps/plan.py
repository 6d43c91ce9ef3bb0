"""plan: cuts inputs into samples, names each sample's features, and cuts those that are missing into batches.

It loads no model, and reads neither a clip nor a feature.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from latentprep.encoders.spec import feature_of
from latentprep.pipeline.artifacts import Derived, DerivedText, Plan, Planned, Settings
from latentprep.pipeline.guards import guard_imported_sizes, guard_rejections, guard_removals, guard_selection
from latentprep.pipeline.inputs import Intake, Parent
from latentprep.pipeline.plan_warnings import PlanWarnings, empty_holdout
from latentprep.pipeline.shaping import Shaping
from latentprep.pipeline.step import Out
from latentprep.pipeline.work import EncoderWork
from latentprep.recipes.recipe import Inputs, Planner
from latentprep.schema.columns import ITEM_SIZE
from latentprep.schema.samples import IMPORTED, TRAIN, Notice, Sample, encoder_of, input_of, sample_id
from latentprep.sources.listing import Notices
from latentprep.store.backend import Backend
from latentprep.store.inventory import Inventory
from latentprep.store.scratch import Keyed, Spool
from latentprep.upkeep.summary import tallied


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
    samples = Spool(Sample, _fitted(Shaping(settings, intake.source), intake, namer, notices, warnings))
    rejections = notices.rejections

    up_to_date = parent.has_rows(samples)
    if not up_to_date and inventory.has_rejections:
        samples = Spool(Sample, _not_known_to_fail(samples, inventory, namer, rejections))
        up_to_date = parent.has_rows(samples)
    fingerprints, encoders = settings.made_with.fingerprints, settings.dataset.recipe.encoders
    work = {spec.name: EncoderWork(spec, fingerprints[spec.name], intake.source) for spec in encoders}
    buckets, splits, has_uses, feature_bytes = Counter[str](), Counter[str](), False, 0
    for sample in samples:
        buckets[sample.bucket] += 1
        splits[sample.split] += 1
        has_uses |= (sample.split, sample.repeats) != (TRAIN, 1)
        lacking = None if up_to_date else inventory
        firsts = [slot for its_work in work.values() for slot in its_work.add(sample, namer.inputs_of, lacking)]
        feature_bytes += namer.feature_bytes(sample, firsts)
    for its_work in () if up_to_date else work.values():
        its_work.finish(inventory)
    changes = None
    if parent.samples and not up_to_date:
        changes, changed_rows = tallied(parent.changes_to(samples))
        planned.changes.write(changed_rows)

    summary = Plan(
        inputs=len(samples) + len(rejections),
        buckets=dict(buckets.most_common()),
        expected_bytes=namer.expected_bytes,
        to_encode={name: each.to_encode for name, each in work.items()},
        reused={name: each.reused for name, each in work.items()},
        up_to_date=up_to_date,
        excluded=_excluded(settings, intake, parent),
        splits=dict(sorted(splits.items())),
        has_uses=has_uses,
        uses_changed=_may_use_otherwise(settings, parent, has_uses) and parent.uses_otherwise(samples),
        feature_bytes=feature_bytes,
        costs={name: each.cost for name, each in work.items()},
        stored_rejections=tuple(sorted(inventory.rejections_used)),
        lasting=all(found.stamp for found in intake.probes),
        changes=changes,
    )
    planned.samples.write(samples)
    planned.rejections.write(sorted(rejections))
    planned.warnings.write([*notices.warnings, *warnings.found(), *empty_holdout(settings, splits)])
    planned.summary.write(summary)
    # The guards come after the writes, so that the report of a run which they stop can show why.
    guard_imported_sizes(settings, parent.version, samples)
    if not up_to_date:
        guard_removals(settings, parent.samples, samples, Spool(Notice, chain(rejections, intake.scanned.exclusions())))
    guard_selection(summary.inputs, summary.excluded)
    guard_rejections(settings, len(samples), rejections)
    for spec in encoders:
        planned.work(spec).write([] if settings.request.dry_run else work[spec.name].batches())
    return summary.to_encode


def _may_use_otherwise(settings: Settings, parent: Parent, has_uses: bool) -> bool:
    """Spares a plain dataset one more pass over its rows."""
    before = parent.version
    return bool(before and (has_uses or before.uses or before.made_with.composed != settings.made_with.composed))


def _excluded(settings: Settings, intake: Intake, parent: Parent) -> dict[str, int]:
    """A backfill selects nothing anew, so its version has left out what the last one had."""
    if settings.request.kind == "backfill" and parent.version:
        return parent.version.excluded
    return dict(Counter(each.reason for each in intake.scanned.exclusions()).most_common())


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
        stored, used = settings.columns.dtype, settings.made_with.encoders
        self._widths = {name: ITEM_SIZE[used[name].precision or stored] / ITEM_SIZE[stored] for name in used}
        self._last: tuple[Sample, Inputs] | None = None
        self.expected_bytes = 0

    def inputs_of(self, sample: Sample) -> Inputs:
        """It is asked about one sample for each encoder in turn, so it keeps its last answer."""
        if self._last is None or self._last[0] is not sample:
            self._last = sample, self._inputs_of(sample)
        return self._last[1]

    def _inputs_of(self, sample: Sample) -> Inputs:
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

    def feature_bytes(self, sample: Sample, slots: list[str]) -> int:
        """Estimates the files of some of a sample's features, which are in their encoders' precision."""
        inputs, derived = self.inputs_of(sample) if slots else {}, self._planner.derived_bytes(sample)
        sizes = ((self._planner.expected_bytes(sample, {slot: inputs[slot]}) - derived, slot) for slot in slots)
        return round(sum(size * self._widths[encoder_of(slot)] for size, slot in sizes))

    def forget(self, sample: Sample) -> None:
        self.expected_bytes -= self._planner.expected_bytes(sample, self.inputs_of(sample))


def _fitted(
    shaping: Shaping, intake: Intake, namer: _Namer, notices: Notices, warnings: PlanWarnings
) -> Iterator[Sample]:
    """Gives each input's samples, with their features named. An input that gives none is added to the rejections."""
    for samples in shaping.samples_of(intake.measured(notices), notices.rejections):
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
