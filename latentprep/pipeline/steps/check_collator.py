"""check_collator: puts one batch of new shards through the training collator, and compares with the features.

The two checks may run on different machines, and a shard is to be downloaded once. So validate_schema tries the
collator on each shard while it has it. This step reads a shard itself unless that trial passed on the very same file.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from latentprep.formats import Rows
from latentprep.pipeline.artifacts import Assembled, Checked, LaidOut
from latentprep.pipeline.guards import checking
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.recipes.held import FeatureReader, doubting_unreadable
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.parallel import ahead
from latentprep.store.shards import AT_ONCE, RowFile, Shard, open_shard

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
    written, features = assembled.with_rows(batch, laid_out), laid_out.features(batch)
    tried = checked.collated(batch).find()
    with checking("check_collator", batch, [shard for shard, _ in written], store, checked) as check:
        passed = tried.stamps.items() & check.stamps.items() if tried else set()

        def errors_in(shard_and_samples: tuple[Shard, list[Sample]]) -> list[str]:
            shard, samples = shard_and_samples
            errors = []
            try:
                if (shard.key, check.stamps.get(shard.key)) not in passed:
                    with open_shard(store, shard) as file:
                        errors = list(collator_errors(file, samples, rows, features))
            except (DataError, Missing) as error:
                errors = [str(error)]
            reporter.advance(len(samples))
            return [f"{shard.key}: {error}" for error in errors]

        with doubting_unreadable(store):
            check.errors.extend(error for errors in ahead(errors_in, written, AT_ONCE) for error in errors)


def collator_errors(file: RowFile, samples: Sequence[Sample], rows: Rows, features: FeatureReader) -> Iterator[str]:
    if not file.num_groups == file.num_rows == len(samples):
        raise DataError(f"it has {file.num_rows} rows in {file.num_groups} groups, but {len(samples)} were planned.")
    groups = mixed_batches(samples)
    tensors = ahead(features.of, (sample for group in groups for sample in group), _BATCH_SIZE)
    for group in groups:
        errors = rows.check_collator([file.row(sample.row) for sample in group], [next(tensors) for _ in group])
        yield from (f"row {group[position].id!r}: {error}" for position, error in errors)


def mixed_batches(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Batches every sample once. Rows with an empty tensor go among rows without, since that is where padding fails."""
    kinds: dict[frozenset[str], list[Sample]] = {}
    for sample in samples:
        kinds.setdefault(frozenset(sample.features), []).append(sample)
    mixed = [sample for one_of_each in zip_longest(*kinds.values()) for sample in one_of_each if sample]
    return [mixed[start : start + _BATCH_SIZE] for start in range(0, len(mixed), _BATCH_SIZE)]
