"""validate_schema: reads one batch of new shards back from the store, and holds them to the schema and the plan."""

from collections import Counter
from collections.abc import Iterator

from latentprep.formats import Rows
from latentprep.pipeline.artifacts import Assembled, Checked, LaidOut, Planned, Settings
from latentprep.pipeline.guards import checking
from latentprep.pipeline.inputs import Intake
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.schema.samples import Notice, Sample, repeated_ids
from latentprep.store.backend import Backend


def validate_schema(
    batch: Batch,
    settings: Settings,
    intake: Intake,
    planned: Planned,
    laid_out: LaidOut,
    assembled: Assembled,
    rows: Rows,
    store: Backend,
    reporter: Reporter,
    checked: Out[Checked],
) -> None:
    from latentprep.formats.checks import check_shard

    written = assembled.with_rows(batch, laid_out)
    with checking("validate_schema", batch, [shard for shard, _ in written], store, checked) as errors:
        for shard, samples in written:
            errors += check_shard(store, shard, settings.columns, samples, rows)
            reporter.advance(len(samples))
        if batch == 0:
            errors += _check_whole(settings, intake, planned, laid_out)


def _check_whole(settings: Settings, intake: Intake, planned: Planned, laid_out: LaidOut) -> Iterator[str]:
    """Each shard is held to its planned rows, so what is true of the planned rows is true of the version."""
    rows = [sample.id for sample in laid_out.kept.read()]
    rows += [sample.id for batch in laid_out.to_write for sample in laid_out.to_write.read(batch)]
    yield from repeated_ids(rows)

    source = intake.listed()
    inputs = Counter([sample.id for sample in source.samples] + [rejection.id for rejection in source.rejections])
    if settings.dataset.video.clips == "all":  # an input has the id of its first window, and only the plan has the rest
        windows: list[Sample | Notice] = [*planned.samples.read(), *planned.rejections.read()]
        inputs |= Counter({each.id for each in windows})
    outcomes = Counter(rows + [rejection.id for rejection in laid_out.rejections.read()])
    yield from (f"the input {name!r} is neither a row nor a rejection." for name in inputs - outcomes)
    yield from (f"{name!r} is in the version more often than in the source." for name in outcomes - inputs)
