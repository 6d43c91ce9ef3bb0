"""assemble: write one batch of shards from the features."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from typing import Any

from latentprep.pipeline.run import Run
from latentprep.pipeline.steps.layout import STEP
from latentprep.recipes import rows_of
from latentprep.recipes.recipe import Tensors
from latentprep.schema.errors import RunFailed, StartAgain
from latentprep.schema.samples import Sample
from latentprep.store.records import Record
from latentprep.store.shards import Shard, store_shard

_READ_AHEAD = 8  # rows


class _Written(Record, frozen=True):
    shards: tuple[Shard, ...]


class Receipt(Record, frozen=True):
    """The shards that passed a check: each one's key, and its stamp before it was read."""

    stamps: dict[str, str]


def assemble(run: Run, batch: int) -> None:
    shards = planned_shards(run, batch)
    try:
        written = [store_shard(run.store, rows[0].bucket, run.settings.columns, _rows(run, rows)) for rows in shards]
    except StartAgain:
        # Damage seldom comes alone. Reading finds and deletes it, so that one new start mends all of it.
        for feature in {feature for rows in shards for sample in rows for feature in sample.features.values()}:
            with suppress(StartAgain):
                run.features.read(feature)
        raise
    run.save(f"{STEP}/{batch}.done", _Written(shards=tuple(written)))


def planned_shards(run: Run, batch: int) -> list[list[Sample]]:
    samples = run.load_table(f"{STEP}/{batch}", Sample)
    return [list(rows) for _, rows in groupby(samples, key=lambda sample: sample.shard)]


def written_shards(run: Run, batch: int) -> list[tuple[Shard, list[Sample]]]:
    return list(zip(run.load(f"{STEP}/{batch}.done", _Written).shards, planned_shards(run, batch), strict=True))


def receipt_for(run: Run, written: Sequence[tuple[Shard, list[Sample]]]) -> Receipt:
    entries = filter(None, (run.store.stat(shard.key) for shard, _ in written))
    return Receipt(stamps={entry.key: entry.stamp for entry in entries})


def conclude_check(run: Run, check: str, batch: int, receipt: Receipt, errors: Sequence[str]) -> None:
    """Leave the receipt that publish asks for, or stop the run."""
    if errors:
        run.store.delete([run.key(f"{check}/{batch}.passed.json")])
        more = [f"... and {len(errors) - 10} more."] if len(errors) > 10 else []
        raise RunFailed("\n".join([f"{check} failed, so nothing was published:", *errors[:10], *more]))
    run.save(f"{check}/{batch}.passed", receipt)


def features_of(run: Run, sample: Sample) -> Tensors:
    return {slot: run.features.read(name) for slot, name in sample.features.items()}


def _rows(run: Run, samples: Sequence[Sample]) -> Iterator[dict[str, Any]]:
    with ThreadPoolExecutor(_READ_AHEAD) as pool:
        ahead: deque[Future[dict[str, Any]]] = deque()
        for sample in samples:
            ahead.append(pool.submit(_row, run, sample))
            if len(ahead) > _READ_AHEAD:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _row(run: Run, sample: Sample) -> dict[str, Any]:
    row = rows_of(run.settings.columns).build(sample, features_of(run, sample))
    run.advance(STEP)
    return row
