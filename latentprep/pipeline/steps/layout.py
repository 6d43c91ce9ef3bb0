"""layout: once the encoders are done, settles the version's rows and decides which shards to write."""

from collections.abc import Sequence

from latentprep.pipeline.artifacts import Encoded, LaidOut, Layout, Planned, Settings
from latentprep.pipeline.guards import guard_rejections
from latentprep.pipeline.inputs import Parent
from latentprep.pipeline.packing import pack, place
from latentprep.pipeline.step import Out
from latentprep.recipes.recipe import Planner
from latentprep.schema.columns import ITEM_SIZE
from latentprep.schema.errors import StartAgain
from latentprep.schema.samples import Notice, Sample, encoder_of
from latentprep.sources.kinds import cannot_encode
from latentprep.store.features import Features, Inventory
from latentprep.store.runs import cut

_BYTES_PER_BATCH = 8_000_000_000
# Generous allowances for parquet's own bookkeeping, so that the cap holds even if nothing compresses.
_COLUMN_OVERHEAD, _FILE_OVERHEAD = 360, 8192


def layout(
    settings: Settings,
    planner: Planner,
    planned: Planned,
    encoded: Encoded,
    parent: Parent,
    features: Features,
    laid_out: Out[LaidOut],
) -> None:
    dataset, samples, rejections = settings.dataset, planned.samples.read(), planned.rejections.read()
    if parent.has_rows(samples):
        kept, batches = parent.reusable, []
    else:
        inventory = features.inventory(settings.made_with.fingerprints.values(), dataset.decode_timeout)
        results = (result for spec in dataset.recipe.encoders for result in encoded.finished(spec, planned))
        changed = {name for result in results for name in result.changed}
        samples, failed = _drop_failed(settings, samples, inventory, changed)
        rejections = sorted(rejections + failed)
        laid_out.rejections.write(rejections)
        guard_rejections(settings, len(samples), rejections)

        cap, most_rows = dataset.shard_size - _FILE_OVERHEAD, dataset.recipe.rows_per_shard
        least = cap // most_rows if most_rows else 0

        def size(sample: Sample) -> int:
            return max(_row_bytes(settings, sample, inventory) + planner.derived_bytes(sample), least)

        kept, to_write = pack(samples, parent.reusable, size, cap)
        batches = cut(to_write, lambda rows: sum(map(size, rows)), _BYTES_PER_BATCH)

    if not batches and parent.version and len(kept) == len(parent.version.shards) and parent.has_record(rejections):
        laid_out.to_write.write([])
        laid_out.summary.write(Layout(changed=False))
        return
    laid_out.rejections.write(rejections)
    laid_out.kept.write([row for shard, rows in kept for row in place(rows, shard.key)])
    # Until it is written, a shard is known by its number in the batch.
    work = [[row for number, rows in enumerate(batch) for row in place(rows, str(number))] for batch in batches]
    # A version that writes no shard still gets one batch, so that the checks on the whole of it run.
    laid_out.to_write.write(work or [[]])
    laid_out.summary.write(Layout(changed=True, kept=tuple(shard for shard, _ in kept)))


def _drop_failed(
    settings: Settings, samples: Sequence[Sample], inventory: Inventory, changed: set[str]
) -> tuple[list[Sample], list[Notice]]:
    """Rejects the samples that an encoder rejected, and those that need a feature whose file has `changed`."""
    samples, rejections = inventory.split_rejected(samples)
    accepted: list[Sample] = []
    outdated: list[Sample] = []
    for sample in samples:
        missing = {name for name in sample.features.values() if name not in inventory}
        if missing - changed:
            raise StartAgain(f"A feature of {sample.file_name} is not in the store.")
        (outdated if missing else accepted).append(sample)
    if outdated and settings.request.kind == "backfill":
        raise cannot_encode(outdated, "their files have been replaced since. Refresh instead")
    detail = "It changed during the run. The next refresh will read it."
    return accepted, rejections + [sample.notice("changed", detail) for sample in outdated]


def _row_bytes(settings: Settings, sample: Sample, inventory: Inventory) -> int:
    """Gives an upper bound on what a sample's features and texts take in its row."""
    encoders, stored = settings.made_with.encoders, settings.columns.dtype
    tensors = sum(
        # Imported tensors have no precision of ours and keep their dtype, so their stored size is their file's size.
        inventory.sizes[feature] * ITEM_SIZE[stored] // ITEM_SIZE[encoders[encoder_of(slot)].precision or stored]
        for slot, feature in sample.features.items()
    )
    texts = len(f"{sample.id}{sample.file_name}{sample.caption}{sample.details}".encode())
    return tensors + texts + _COLUMN_OVERHEAD * len(settings.columns.layout)
