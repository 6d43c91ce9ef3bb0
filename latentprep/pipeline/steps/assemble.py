"""assemble: writes one batch of shards from the features."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from latentprep.formats import Row, Rows
from latentprep.pipeline.artifacts import Assembled, LaidOut, Settings, Written
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.schema.errors import StartAgain
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.features import Features
from latentprep.store.shards import store_shard

_READ_AHEAD = 8  # rows


def assemble(
    batch: Batch,
    settings: Settings,
    laid_out: LaidOut,
    rows: Rows,
    store: Backend,
    reporter: Reporter,
    assembled: Out[Assembled],
) -> None:
    features, shards = Features(store), laid_out.shards(batch)

    def build(sample: Sample) -> Row:
        row = rows.build(sample, features.of(sample))
        reporter.advance()
        return row

    try:
        written = [store_shard(store, each[0].bucket, settings.columns, _ahead(build, each)) for each in shards]
    except StartAgain:
        # Damage seldom comes alone. Reading finds and deletes it, so that one new start mends all of it.
        for feature in {feature for each in shards for sample in each for feature in sample.features.values()}:
            with suppress(StartAgain):
                features.read(feature)
        raise
    assembled.written(batch).write(Written(shards=tuple(written)))


def _ahead(build: Callable[[Sample], Row], samples: Sequence[Sample]) -> Iterator[Row]:
    with ThreadPoolExecutor(_READ_AHEAD) as pool:
        ahead: deque[Future[Row]] = deque()
        for sample in samples:
            ahead.append(pool.submit(build, sample))
            if len(ahead) > _READ_AHEAD:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
