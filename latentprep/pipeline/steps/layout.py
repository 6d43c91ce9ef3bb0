"""layout: once the encoders are done, settles the version's rows and decides which shards to write."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from latentprep.pipeline.artifacts import Encoded, EncoderTotals, LaidOut, Layout, Planned, Settings
from latentprep.pipeline.guards import guard_rejections
from latentprep.pipeline.inputs import Parent
from latentprep.pipeline.packing import NewShard, Packing, place
from latentprep.pipeline.step import Out
from latentprep.recipes.held import FeatureReader, doubting_unreadable
from latentprep.recipes.recipe import Planner
from latentprep.schema.columns import ITEM_SIZE
from latentprep.schema.errors import StartAgain
from latentprep.schema.samples import Notice, Sample, encoder_of
from latentprep.sources.kinds import cannot_encode
from latentprep.store.backend import THREADS, Backend
from latentprep.store.held import Held
from latentprep.store.inventory import Inventory
from latentprep.store.parallel import ahead
from latentprep.store.runs import cut
from latentprep.store.shards import Shard

_BYTES_PER_BATCH, _ROWS_PER_BATCH = 8_000_000_000, 20_000
# Generous allowances for parquet's own bookkeeping, so that the cap holds even if nothing compresses.
_COLUMN_OVERHEAD, _FILE_OVERHEAD = 360, 8192


def layout(
    settings: Settings,
    planner: Planner,
    planned: Planned,
    encoded: Encoded,
    parent: Parent,
    inventory: Inventory,
    store: Backend,
    laid_out: Out[LaidOut],
) -> None:
    plan, rejections = planned.summary.read(), planned.rejections.read()
    if plan.up_to_date and not plan.uses_changed and parent.has_record(rejections):
        _write_nothing(laid_out, Layout(changed=False))
        return
    results = {spec.name: encoded.finished(spec, planned) for spec in settings.dataset.recipe.encoders}
    laid_out.encoded.write(EncoderTotals.of(results))
    changed = {name for result in chain(*results.values()) for name in result.changed}
    # A footer has the columns twice, once in base64. Their means and deviations may be hundreds of numbers.
    scaling = settings.columns.scaling.model_dump_json(indent=4) if settings.columns.scaling else ""
    cap = settings.dataset.shard_size - _FILE_OVERHEAD - 3 * len(scaling)
    packing = Packing(parent.reusable, partial(_sizes, settings, planner, inventory, store, cap), cap)
    for sample in _accepted(settings, planned.samples, parent, inventory, changed, rejections):
        packing.add(sample)
    rejections.sort()
    laid_out.rejections.write(rejections)
    guard_rejections(settings, plan.inputs - len(rejections), rejections)
    with doubting_unreadable(store):
        packing.settle()

    kept: list[Shard] = []

    def kept_rows() -> Iterator[Sample]:
        for shard, rows in packing.kept():
            kept.append(shard)
            yield from rows

    laid_out.kept.write(kept_rows())
    summary = Layout(changed=True, stored_rejections=tuple(sorted(inventory.rejections_used)), lasting=not changed)
    has_same_rows = not packing.rows_to_write and parent.version and tuple(kept) == parent.version.shards
    if has_same_rows and not plan.uses_changed and parent.has_record(rejections):
        _write_nothing(laid_out, summary.model_copy(update={"changed": False}))
    else:
        laid_out.to_write.write(_batches(packing, inventory, laid_out))
        laid_out.summary.write(summary.model_copy(update={"kept": tuple(kept)}))


def _write_nothing(laid_out: LaidOut, summary: Layout) -> None:
    laid_out.to_write.write([])
    laid_out.summary.write(summary)


def _accepted(
    settings: Settings,
    samples: Iterable[Sample],
    parent: Parent,
    inventory: Inventory,
    changed: set[str],
    rejections: list[Notice],
) -> Iterator[Sample]:
    """Gives the samples that become rows, each with its place if the parent has that row already.

    It adds the others to `rejections`: those that an encoder rejected, and those whose file has `changed`.
    """
    outdated: list[Sample] = []
    for sample in samples:
        if before := parent.row_of(sample):
            yield replace(sample, shard=before.shard, row=before.row)
        elif rejection := inventory.rejection_of(sample):
            rejections.append(rejection)
        elif any(name in changed and name not in inventory for name in sample.features.values()):
            outdated.append(sample)
        else:
            yield replace(sample, shard="", row=0)
    if outdated and settings.request.kind == "backfill":
        raise cannot_encode(outdated, "their files have been replaced since. Refresh instead")
    detail = "It changed during the run. The next refresh will read it."
    rejections += [sample.notice("changed", detail) for sample in outdated]


def _sizes(
    settings: Settings, planner: Planner, inventory: Inventory, store: Backend, cap: int, samples: Iterable[Sample]
) -> Iterator[tuple[Sample, int]]:
    """Gives each sample with an upper bound on the bytes of its row."""
    encoders, stored = settings.made_with.encoders, settings.columns.dtype
    reader, most_rows = FeatureReader(store, {}), settings.dataset.recipe.rows_per_shard

    def located(sample: Sample) -> tuple[Sample, dict[str, int | Held]]:
        """Gives the size of each feature's file, or the row that holds it."""
        found = {slot: inventory.file_size(name) or inventory.held(name) for slot, name in sample.features.items()}
        if None in found.values():
            raise StartAgain(f"A feature of {sample.file_name} is not in the store.")
        return sample, {slot: each for slot, each in found.items() if each}

    def tensor_bytes(slot: str, found: int | Held) -> int:
        # Imported tensors and whole numbers have no precision of ours, and grow no wider than they are.
        precision = encoders[encoder_of(slot)].precision
        size, dtype = reader.size(found) if isinstance(found, Held) else (found, precision)
        return size * ITEM_SIZE[stored] // ITEM_SIZE[dtype] if precision and dtype else size

    def measured(sample_and_features: tuple[Sample, dict[str, int | Held]]) -> tuple[Sample, int]:
        sample, features = sample_and_features
        tensors = sum(tensor_bytes(slot, found) for slot, found in features.items()) + planner.derived_bytes(sample)
        texts = len(f"{sample.id}{sample.file_name}{sample.caption}{sample.details}{sample.kept}".encode())
        size = tensors + texts + _COLUMN_OVERHEAD * len(settings.columns.layout)
        return sample, max(size, cap // most_rows if most_rows else 0)

    return ahead(measured, map(located, samples), THREADS, waiting=16 * THREADS)


def _batches(packing: Packing, inventory: Inventory, laid_out: LaidOut) -> Iterator[list[Sample]]:
    """Cuts the new shards into batches, and notes for each batch which of its features are to be read from rows."""

    def cost(shard: NewShard) -> float:
        return shard.size / _BYTES_PER_BATCH + len(shard.rows) / _ROWS_PER_BATCH

    total = packing.bytes_to_write / _BYTES_PER_BATCH + packing.rows_to_write / _ROWS_PER_BATCH
    # A version that writes no shard still gets one batch, so that the checks on the whole of it run.
    for batch, shards in enumerate(cut(packing.to_write(), cost, total, 1) if total else [list[NewShard]()]):
        # Until it is written, a shard is known by its number in the batch.
        samples = [sample for number, shard in enumerate(shards) for sample in place(shard.rows, str(number))]
        names = {name for sample in samples for name in sample.features.values() if not inventory.file_size(name)}
        if names:
            laid_out.held(batch).write(filter(None, map(inventory.held, sorted(names))))
        yield samples
