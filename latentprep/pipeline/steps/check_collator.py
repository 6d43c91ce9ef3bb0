"""check_collator: put one batch of new shards through the training collator, and compare with the encoders' output."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import assemble
from latentprep.recipes import rows_of
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Sample
from latentprep.store.shards import RowFile, open_shard

STEP = "check_collator"
_BATCH_SIZE = 4


def check_collator(run: Run, batch: int) -> None:
    written = assemble.written_shards(run, batch)
    receipt, errors = assemble.receipt_for(run, written), []
    for shard, samples in written:
        try:
            with open_shard(run.store, shard) as file:
                errors += [f"{shard.key}: {error}" for error in _check_file(run, file, samples)]
        except (DataError, Missing) as error:
            errors.append(f"{shard.key}: {error}")
    assemble.conclude_check(run, STEP, batch, receipt, errors)


def _check_file(run: Run, file: RowFile, samples: Sequence[Sample]) -> Iterator[str]:
    if not file.num_groups == file.num_rows == len(samples):
        raise DataError(f"it has {file.num_rows} rows in {file.num_groups} groups, but {len(samples)} were planned.")
    rows = rows_of(run.settings.columns)
    with ThreadPoolExecutor(_BATCH_SIZE) as pool:
        for group in mixed_batches(samples):
            features = pool.map(lambda sample: assemble.features_of(run, sample), group)
            errors = rows.check_collator([file.row(sample.row) for sample in group], list(features))
            yield from (f"row {group[position].id!r}: {error}" for position, error in errors)
            run.advance(STEP, len(group))


def mixed_batches(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Every sample once, with rows that have an empty tensor placed among rows that do not: padding fails there."""
    kinds: dict[frozenset[str], list[Sample]] = {}
    for sample in samples:
        kinds.setdefault(frozenset(sample.features), []).append(sample)
    mixed = [sample for one_of_each in zip_longest(*kinds.values()) for sample in one_of_each if sample]
    return [mixed[start : start + _BATCH_SIZE] for start in range(0, len(mixed), _BATCH_SIZE)]
