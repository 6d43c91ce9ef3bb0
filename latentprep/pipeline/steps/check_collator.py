"""check_collator: puts one batch of new shards through the training collator, and compares with the features."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

from latentprep.formats import Rows
from latentprep.pipeline.artifacts import Assembled, Checked, LaidOut
from latentprep.pipeline.guards import checking
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.features import Features
from latentprep.store.shards import RowFile, open_shard

_BATCH_SIZE = 4


def check_collator(
    batch: Batch,
    laid_out: LaidOut,
    assembled: Assembled,
    rows: Rows,
    store: Backend,
    reporter: Reporter,
    checked: Out[Checked],
) -> None:
    written = assembled.with_rows(batch, laid_out)
    with checking("check_collator", batch, [shard for shard, _ in written], store, checked) as errors:
        for shard, samples in written:
            try:
                with open_shard(store, shard) as file:
                    errors += [f"{shard.key}: {error}" for error in _check_file(file, samples, rows, Features(store))]
            except (DataError, Missing) as error:
                errors.append(f"{shard.key}: {error}")
            reporter.advance(len(samples))


def _check_file(file: RowFile, samples: Sequence[Sample], rows: Rows, features: Features) -> Iterator[str]:
    if not file.num_groups == file.num_rows == len(samples):
        raise DataError(f"it has {file.num_rows} rows in {file.num_groups} groups, but {len(samples)} were planned.")
    with ThreadPoolExecutor(_BATCH_SIZE) as pool:
        for group in mixed_batches(samples):
            tensors = pool.map(features.of, group)
            errors = rows.check_collator([file.row(sample.row) for sample in group], list(tensors))
            yield from (f"row {group[position].id!r}: {error}" for position, error in errors)


def mixed_batches(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Batches every sample once. Rows with an empty tensor go among rows without, since that is where padding fails."""
    kinds: dict[frozenset[str], list[Sample]] = {}
    for sample in samples:
        kinds.setdefault(frozenset(sample.features), []).append(sample)
    mixed = [sample for one_of_each in zip_longest(*kinds.values()) for sample in one_of_each if sample]
    return [mixed[start : start + _BATCH_SIZE] for start in range(0, len(mixed), _BATCH_SIZE)]
