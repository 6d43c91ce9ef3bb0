"""assemble: writes one batch of shards from the features, several side by side."""

from contextlib import suppress

from latentprep.formats import Row, Rows
from latentprep.pipeline.artifacts import Assembled, LaidOut, Settings, Written
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.recipes.held import FeatureReader, doubting_unreadable
from latentprep.schema.errors import StartAgain
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.parallel import ahead
from latentprep.store.shards import AT_ONCE, Shard, store_shard

_READ_AHEAD = 6  # rows of each shard


def assemble(
    batch: Batch,
    settings: Settings,
    laid_out: LaidOut,
    rows: Rows,
    store: Backend,
    reporter: Reporter,
    assembled: Out[Assembled],
) -> None:
    features, shards = laid_out.features(batch), laid_out.shards(batch)

    def build(sample: Sample) -> Row:
        row = rows.build(sample, features.of(sample))
        reporter.advance()
        return row

    def write(samples: list[Sample]) -> Shard:
        return store_shard(store, samples[0].bucket, settings.columns, ahead(build, samples, _READ_AHEAD))

    try:
        written = tuple(ahead(write, shards, AT_ONCE))
    except StartAgain:
        _find_all_damage(features, shards, store)
        raise
    assembled.written(batch).write(Written(shards=written))


def _find_all_damage(features: FeatureReader, shards: list[list[Sample]], store: Backend) -> None:
    """Damage seldom comes alone. Reading finds it and sets it aside, so that one new start mends all of it."""
    for feature in {feature for each in shards for sample in each for feature in sample.features.values()}:
        with suppress(StartAgain), doubting_unreadable(store):
            features.read(feature)
