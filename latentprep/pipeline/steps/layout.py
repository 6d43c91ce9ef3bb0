"""layout: once the encoders are done, settle the version's rows and decide which shards to write."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from latentprep.pipeline.guards import guard_rejections, no_pixels
from latentprep.pipeline.packing import pack
from latentprep.pipeline.run import Run, cut
from latentprep.pipeline.steps import encode
from latentprep.recipes.recipe import encoder_of
from latentprep.schema.columns import ITEM_SIZE
from latentprep.schema.errors import DataError, Missing, StartAgain
from latentprep.schema.samples import Notice, Sample
from latentprep.store.features import Inventory
from latentprep.store.records import Record
from latentprep.store.shards import Shard

STEP = "assemble"  # the step whose batches are cut here
_BYTES_PER_BATCH = 8_000_000_000
# Generous allowances for parquet's own bookkeeping, so that the cap holds even if nothing compresses.
_COLUMN_OVERHEAD, _FILE_OVERHEAD = 360, 8192


class Layout(Record, frozen=True):
    changed: bool
    kept: tuple[Shard, ...] = ()


def layout(run: Run) -> None:
    samples, rejections = run.load_table("plan/samples", Sample), run.load_table("plan/rejections", Notice)
    if is_up_to_date(run, samples):
        kept, batches = run.reusable, []
    else:
        inventory = run.inventory()
        samples, failed = _drop_failed(run, samples, inventory)
        rejections = sorted(rejections + failed)
        run.save_table("layout/rejections", Notice, rejections)
        guard_rejections(run, len(samples), rejections)

        cap, most_rows = run.dataset.shard_size - _FILE_OVERHEAD, run.dataset.recipe.rows_per_shard
        least = cap // most_rows if most_rows else 0

        def size(sample: Sample) -> int:
            return max(_row_bytes(run, sample, inventory), least)

        kept, to_write = pack(samples, run.reusable, size, cap)
        batches = cut(to_write, lambda rows: sum(map(size, rows)), _BYTES_PER_BATCH)

    if not batches and run.parent and len(kept) == len(run.parent.shards) and has_same_record(run, rejections):
        run.save_batches(STEP, Sample, [])
        run.save("layout", Layout(changed=False))
        return
    run.save_table("layout/rejections", Notice, rejections)
    run.save_table("layout/kept", Sample, [row for shard, rows in kept for row in place(rows, shard.key)])
    # Until it is written, a shard is known by its number in the batch.
    work = [[row for number, rows in enumerate(batch) for row in place(rows, str(number))] for batch in batches]
    # A version that writes no shard still gets one batch, so that the checks on the whole of it run.
    run.save_batches(STEP, Sample, work or [[]])
    run.save("layout", Layout(changed=True, kept=tuple(shard for shard, _ in kept)))


def place(rows: Sequence[Sample], shard: str) -> list[Sample]:
    return [replace(sample, shard=shard, row=row) for row, sample in enumerate(rows)]


def is_up_to_date(run: Run, samples: Sequence[Sample]) -> bool:
    """Whether the parent's shards hold exactly these rows. If so, the features need not even be listed."""
    if run.parent is None or run.parent.rows != len(samples):
        return False
    stored = {row.id: row for _, rows in run.reusable for row in rows}
    return all(stored.get(sample.id) == sample for sample in samples)


def has_same_record(run: Run, rejections: list[Notice]) -> bool:
    """Whether the parent also says what this run would say beside its rows."""
    parent = run.parent
    if parent is None or parent.made_with.encoders != run.settings.made_with.encoders:
        return False
    try:
        if parent.empty_caption:
            run.versions.read_file(parent.empty_caption)
        run.versions.read_file(parent.warnings)
        return run.versions.rejections(parent) == rejections
    except (DataError, Missing):
        return False


def split_rejected(run: Run, samples: Sequence[Sample], inventory: Inventory) -> tuple[list[Sample], list[Notice]]:
    """Take out the samples that need a feature which has a stored rejection."""
    read = cache(run.features.rejection)
    accepted, rejections = [], []
    for sample in samples:
        if bad := next((name for name in sample.features.values() if name in inventory.rejected), None):
            rejections.append(sample.notice(read(bad).reason, read(bad).detail))
        else:
            accepted.append(sample)
    return accepted, rejections


def _drop_failed(run: Run, samples: Sequence[Sample], inventory: Inventory) -> tuple[list[Sample], list[Notice]]:
    samples, rejections = split_rejected(run, samples, inventory)
    results = (result for spec in run.dataset.recipe.encoders for result in encode.results(run, spec))
    changed = {name for result in results for name in result.changed}
    accepted: list[Sample] = []
    outdated: list[Sample] = []
    for sample in samples:
        missing = {name for name in sample.features.values() if name not in inventory}
        if missing - changed:
            raise StartAgain(f"A feature of {sample.file_name} is not in the store.")
        (outdated if missing else accepted).append(sample)
    if outdated and run.settings.request.kind == "backfill":
        raise no_pixels(outdated, "their files have been replaced since. Refresh instead")
    detail = "It changed during the run. The next refresh will read it."
    return accepted, rejections + [sample.notice("changed", detail) for sample in outdated]


def _row_bytes(run: Run, sample: Sample, inventory: Inventory) -> int:
    """An upper bound, from the sizes of the features' files."""
    encoders, stored = run.settings.made_with.encoders, run.settings.columns.dtype
    tensors = sum(
        # A tensor that has no precision of ours never grows.
        inventory.sizes[feature] * ITEM_SIZE[stored] // ITEM_SIZE[encoders[encoder_of(slot)].precision or stored]
        for slot, feature in sample.features.items()
    )
    texts = len(f"{sample.id}{sample.file_name}{sample.caption}{sample.details}".encode())
    return tensors + run.planner.derived_bytes(sample) + texts + _COLUMN_OVERHEAD * len(run.settings.columns.layout)
