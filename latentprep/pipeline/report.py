"""What a run did, or would do, put together from its folder in the store."""

from itertools import islice
from typing import Literal

from pydantic import BaseModel

from latentprep.export import Exported
from latentprep.pipeline.artifacts import Encoded, EncoderTotals, Exports, LaidOut, Planned, Published
from latentprep.pipeline.run import Run
from latentprep.pipeline.speeds import seconds_for
from latentprep.schema.errors import Missing
from latentprep.schema.progress import Timing
from latentprep.schema.samples import TRAIN, Notice
from latentprep.store.version_file import Changes
from latentprep.store.versions import Versions


class Accepted(BaseModel, frozen=True):
    id: str
    file_name: str
    bucket: str


class Report(BaseModel):
    """The object that --json prints. Its fields are public: add to them, but never rename one."""

    dataset: str
    output: str
    recipe: str
    run: str | None = None
    state: Literal["planned", "published", "unchanged", "superseded", "failed"]
    error: str | None = None
    version: int | None = None
    changed: bool = False
    stand_in: bool = False
    inputs: int = 0  # rows, rejections and exclusions
    rows: int = 0
    # Since the version before. Until a run has published, these are the plan's.
    rows_added: int = 0
    rows_removed: int = 0
    rows_changed: int = 0
    excluded: int = 0
    excluded_by: dict[str, int] = {}  # by rule, such as "where aesthetic"
    splits: dict[str, int] = {}  # rows
    bytes: int = 0
    feature_bytes: int = 0  # an estimate
    # In a dry run, for the encoders that have work: one device's time, or None if the store has no earlier run of it.
    seconds: dict[str, float | None] = {}
    buckets: dict[str, int] = {}
    encoded: dict[str, int] = {}
    reused: dict[str, int] = {}
    timing: dict[str, Timing] = {}  # of the encoders that ran
    rejected: list[Notice] = []
    warnings: list[Notice] = []
    accepted: list[Accepted] = []  # in a dry run only
    exports: list[Exported] = []  # those that succeeded


def report_of(run: Run, error: Exception | None = None, most_accepted: int | None = None) -> Report:
    """Says as much as the run got far enough to know. A dry run lists all that it accepts, or the first so many."""
    report = plan_report_of(run, error, most_accepted)
    if report.inputs:
        report.warnings = _warnings(run)
        add_results(report, run)
    return report


def plan_report_of(run: Run, error: Exception | None = None, most_accepted: int | None = None) -> Report:
    """Gives the part of the report that is known once the run has a plan, without its warnings, which may be many."""
    report = Report(
        dataset=run.dataset.name,
        output=run.dataset.output,
        recipe=run.dataset.recipe_name,
        run=run.id,
        state="failed" if error else "planned",
        error=str(error) if error else None,
        version=run.settings.parent,
        stand_in=run.settings.made_with.stand_in,
        encoded={spec.name: 0 for spec in run.dataset.recipe.encoders},
    )
    planned, unchanged = Planned(run.folder), run.settings.unchanged
    if (plan := unchanged.plan if unchanged else planned.summary.find()) is None:
        return report
    report.inputs, report.buckets, report.bytes = plan.inputs, plan.buckets, plan.expected_bytes
    report.rejected = _rejections(run)
    report.rows, report.reused = report.inputs - len(report.rejected), plan.reused
    report.excluded, report.excluded_by = sum(plan.excluded.values()), plan.excluded
    report.inputs += report.excluded
    report.splits, report.feature_bytes = plan.splits, plan.feature_bytes
    _count_changes(report, plan.changes, is_first=run.settings.parent is None)
    if run.settings.request.dry_run:
        samples = islice(planned.samples, most_accepted)
        report.accepted = [Accepted(id=s.id, file_name=s.file_name, bucket=s.bucket) for s in samples]
        report.encoded = plan.to_encode
        report.seconds = seconds_for(plan.costs, run.settings, run.store)
        if not error and not (plan.up_to_date and not plan.uses_changed and run.parent.has_record(report.rejected)):
            report.changed, report.version = True, run.settings.next_number
    return report


def _count_changes(report: Report, changes: Changes | None, is_first: bool) -> None:
    counts = [examples.count for _, examples in changes] if changes else [report.rows if is_first else 0, 0, 0]
    report.rows_added, report.rows_removed, report.rows_changed = counts


def _rejections(run: Run) -> list[Notice]:
    if run.settings.unchanged:
        assert run.parent.version, "only a version can be up to date"
        return Versions(run.store).rejections(run.parent.version)
    try:
        return LaidOut(run.folder).rejections.read()
    except Missing:
        return Planned(run.folder).rejections.read()


def _warnings(run: Run) -> list[Notice]:
    if unchanged := run.settings.unchanged:
        return list(Versions(run.store).read_table(Notice, unchanged.warnings))
    return Planned(run.folder).all_warnings(run.dataset.recipe.caption_steps)


def add_results(report: Report, run: Run) -> None:
    """Adds what the run has encoded, published and exported."""
    if run.settings.request.dry_run:
        return
    try:
        for name, total in () if run.settings.unchanged else _totals(run).by_encoder.items():
            report.encoded[name] = total.count
            if total.timing.elapsed:
                report.timing[name] = total.timing
    except Missing:
        return  # a guard stopped the plan before any batch was cut
    if outcome := Published(run.folder).outcome.find():
        parent = run.parent.version if outcome.state == "unchanged" else None
        version = parent or Versions(run.store).read(outcome.version)
        report.state, report.version, report.changed = outcome.state, version.number, outcome.state == "published"
        changes = version.summary.changes if report.changed and version.summary else None
        _count_changes(report, changes, is_first=report.changed and version.parent is None)
        if outcome.state != "superseded":
            report.bytes, report.buckets = version.bytes, version.buckets
            report.splits = version.splits or {TRAIN: version.rows}
    if run.dataset.exports and (done := Exports(run.folder).done.find()):
        report.exports = list(done.exports)


def _totals(run: Run) -> EncoderTotals:
    encoded, planned, specs = Encoded(run.folder), Planned(run.folder), run.dataset.recipe.encoders
    added_up = LaidOut(run.folder).encoded.find()
    return added_up or EncoderTotals.of({spec.name: encoded.finished(spec, planned) for spec in specs})
