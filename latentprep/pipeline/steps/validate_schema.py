"""validate_schema: read one batch of new shards back from the store, and hold them to the schema and the plan."""

from collections import Counter
from collections.abc import Iterator

from latentprep.pipeline.inputs import listed
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import assemble, layout
from latentprep.schema.samples import Notice, Sample

STEP = "validate_schema"


def validate_schema(run: Run, batch: int) -> None:
    from latentprep.upkeep.validate import check_shard

    written = assemble.written_shards(run, batch)
    receipt, errors = assemble.receipt_for(run, written), []
    for shard, samples in written:
        errors += check_shard(run.store, shard, run.settings.columns, samples)
        run.advance(STEP, len(samples))
    if batch == 0:
        errors += _check_whole(run)
    assemble.conclude_check(run, STEP, batch, receipt, errors)


def _check_whole(run: Run) -> Iterator[str]:
    """Each shard is held to its planned rows, so what is true of the planned rows is true of the version."""
    from latentprep.upkeep.validate import repeated_ids

    rows = [sample.id for sample in run.load_table("layout/kept", Sample)]
    for batch in run.batches(layout.STEP):
        rows += [sample.id for sample in run.load_table(f"{layout.STEP}/{batch}", Sample)]
    yield from repeated_ids(rows)

    source = listed(run)
    inputs = Counter([sample.id for sample in source.samples] + [rejection.id for rejection in source.rejections])
    # An input that gives several windows is known by the first.
    planned: list[Sample | Notice] = [
        *run.load_table("plan/samples", Sample),
        *run.load_table("plan/rejections", Notice),
    ]
    inputs |= Counter({each.id for each in planned} if run.dataset.video.clips == "all" else ())
    outcomes = Counter(rows + [rejection.id for rejection in run.load_table("layout/rejections", Notice)])
    yield from (f"the input {name!r} is neither a row nor a rejection." for name in inputs - outcomes)
    yield from (f"{name!r} is in the version more often than in the source." for name in outcomes - inputs)
