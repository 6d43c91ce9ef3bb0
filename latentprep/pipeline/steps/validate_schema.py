"""validate_schema: reads one batch of new shards back from the store, and holds them to the schema and the plan."""

from collections.abc import Iterable, Iterator
from itertools import chain

from latentprep.formats import Rows
from latentprep.pipeline.artifacts import Assembled, Checked, LaidOut, Planned, Receipt, Settings
from latentprep.pipeline.guards import checking
from latentprep.pipeline.inputs import Intake
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.pipeline.steps.check_collator import collator_errors
from latentprep.recipes.held import FeatureReader
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Notice, Sample, id_repeated, input_of, sample_id
from latentprep.sources.listing import Notices
from latentprep.store.backend import Backend
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Scratch, Strings
from latentprep.store.shards import AT_ONCE, RowFile, Shard, open_shard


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
    from latentprep.formats.checks import check_file

    written, features, collated = assembled.with_rows(batch, laid_out), laid_out.features(batch), set[str]()

    def errors_in(shard_and_samples: tuple[Shard, list[Sample]]) -> list[str]:
        shard, samples = shard_and_samples
        try:
            with open_shard(store, shard) as file:
                errors = check_file(file, shard, settings.columns, samples, rows)
                if not errors and _collates(file, samples, rows, features):
                    collated.add(shard.key)
        except (DataError, Missing) as error:
            errors = [str(error)]
        reporter.advance(len(samples))
        return [f"{shard.key}: {error}" for error in errors]

    with checking("validate_schema", batch, [shard for shard, _ in written], store, checked) as check:
        check.errors.extend(error for errors in ahead(errors_in, written, AT_ONCE) for error in errors)
        checked.collated(batch).write(
            Receipt(stamps={key: check.stamps[key] for key in collated & check.stamps.keys()})
        )
        if batch == 0:
            check.errors.extend(check_whole(settings, intake, planned, laid_out))


def _collates(file: RowFile, samples: list[Sample], rows: Rows, features: FeatureReader) -> bool:
    """Tries a shard for check_collator. Whatever goes wrong here, that step meets again and reports as its own."""
    try:
        return not any(collator_errors(file, samples, rows, features))
    except Exception:  # noqa: BLE001
        return False


def check_whole(settings: Settings, intake: Intake, planned: Planned, laid_out: LaidOut) -> Iterator[str]:
    """Each shard is held to its planned rows, so what is true of the planned rows is true of the version."""
    db = Scratch("CREATE TABLE ids (id TEXT, kind)")

    def note(kind: str, items: Iterable[Sample | Notice]) -> None:
        db.run_for_each("INSERT INTO ids VALUES (?, ?)", ((item.id, kind) for item in items))

    note("row", chain(laid_out.kept, *map(laid_out.to_write.table, laid_out.to_write)))
    note("rejection", laid_out.rejections)
    dataset, inputs_listed = settings.dataset, intake.listed(notices := Notices())
    if dataset.curates:  # an input's first window may begin at a later shot, and so have another id
        planned_inputs = Strings(
            sample_id(*input_of(each)) for each in chain[Sample | Notice](planned.samples, planned.rejections)
        )
        inputs_listed = (each for each in inputs_listed if sample_id(*input_of(each)) not in planned_inputs)
    note("input", inputs_listed)
    note("input", notices.rejections)
    # An input has the id of its first window, and only the plan has the rest.
    if dataset.curates or any(part.video.clips == "all" for part in dataset.parts):
        note("window", chain(planned.samples, planned.rejections))
    unbalanced = """
        SELECT id, sum(kind = 'row') AS rows, sum(kind IN ('row', 'rejection')) AS outcomes,
            max(sum(kind = 'input'), max(kind = 'window')) AS inputs
        FROM ids GROUP BY id HAVING rows > 1 OR outcomes != inputs LIMIT 1000"""
    for name, rows, outcomes, inputs in db.rows(unbalanced):
        if rows > 1:
            yield id_repeated(name, rows)
        if outcomes < inputs:
            yield f"the input {name!r} is neither a row nor a rejection."
        elif outcomes > inputs:
            yield f"{name!r} is in the version more often than in the source."
