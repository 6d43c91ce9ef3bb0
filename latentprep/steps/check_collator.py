"""check_collator: put one batch of new shards through the training collator, and compare with the encoders' output."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from latentprep.errors import DataError, Missing
from latentprep.samples import Sample
from latentprep.steps import assemble
from latentprep.steps.run import Run
from latentprep.store.shards import RowFile, open_shard

if TYPE_CHECKING:
    import torch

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
    collate = resolve_name(run.dataset.spec.collator)
    with ThreadPoolExecutor(_BATCH_SIZE) as pool:
        for group in mixed_batches(samples):
            outputs = pool.map(lambda sample: assemble.encoder_outputs(run, sample), group)
            batch = collate([file.row(sample.row) for sample in group])
            for position, (sample, expected) in enumerate(zip(group, outputs, strict=True)):
                yield from (f"row {sample.id!r}: {error}" for error in _compare(batch, position, sample, expected))
            run.advance(STEP, len(group))


def mixed_batches(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Every sample once, with rows that have an empty tensor placed among rows that do not: padding fails there."""
    kinds: dict[frozenset[str], list[Sample]] = {}
    for sample in samples:
        kinds.setdefault(frozenset(sample.features), []).append(sample)
    mixed = [sample for one_of_each in zip_longest(*kinds.values()) for sample in one_of_each if sample]
    return [mixed[start : start + _BATCH_SIZE] for start in range(0, len(mixed), _BATCH_SIZE)]


def _compare(
    batch: Mapping[str, Any], position: int, sample: Sample, expected: "Mapping[str, torch.Tensor]"
) -> Iterator[str]:
    from latentprep.training.collator import MASKS

    if batch["caption_text"][position] != sample.caption or batch["info_list"][position]["id"] != sample.id:
        yield "the batch has another sample's id or caption."
    for column, tensor in expected.items():
        if column not in batch:
            yield f"the batch has no {column}."
            continue
        found = batch[column][position]
        if column in MASKS:
            mask, tokens = batch[MASKS[column]][position], len(tensor)
            if mask.tolist() != [1] * tokens + [0] * (len(found) - tokens):
                yield f"{MASKS[column]} does not mark exactly the encoder's {tokens} tokens."
            if found[tokens:].any():
                yield f"the padding of {column} is not zero."
            found = found[:tokens]
        if not found.equal(tensor):
            yield f"{column} differs from the encoder's output."
