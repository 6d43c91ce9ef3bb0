"""What a run did, or would do, put together from its folder in the store."""

from typing import Literal

from pydantic import BaseModel

from latentprep.pipeline.inputs import warnings_of
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import encode
from latentprep.pipeline.steps.layout import has_same_record
from latentprep.pipeline.steps.plan import Plan
from latentprep.pipeline.steps.publish import Outcome
from latentprep.schema.errors import Missing
from latentprep.schema.samples import Notice, Sample
from latentprep.schema.timing import Timing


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
    inputs: int = 0
    rows: int = 0
    bytes: int = 0
    buckets: dict[str, int] = {}
    encoded: dict[str, int] = {}
    reused: dict[str, int] = {}
    timing: dict[str, Timing] = {}  # of the encoders that ran
    rejected: list[Notice] = []
    warnings: list[Notice] = []
    accepted: list[Accepted] = []  # in a dry run only


def report_of(run: Run, error: Exception | None = None, list_accepted: bool = True) -> Report:
    """Says as much as the run got far enough to know."""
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
    if (plan := run.find("plan", Plan)) is None:
        return report
    report.inputs, report.buckets, report.bytes = plan.inputs, plan.buckets, plan.expected_bytes
    report.rejected, report.warnings = _rejections(run), warnings_of(run)
    report.rows, report.reused = report.inputs - len(report.rejected), plan.reused
    if run.settings.request.dry_run:
        samples = run.load_table("plan/samples", Sample) if list_accepted else []
        report.accepted = [Accepted(id=s.id, file_name=s.file_name, bucket=s.bucket) for s in samples]
        _add_forecast(report, run, plan)
    else:
        _add_results(report, run)
    return report


def _rejections(run: Run) -> list[Notice]:
    try:
        return run.load_table("layout/rejections", Notice)
    except Missing:
        return run.load_table("plan/rejections", Notice)


def _add_forecast(report: Report, run: Run, plan: Plan) -> None:
    report.encoded = plan.to_encode
    same = plan.up_to_date and has_same_record(run, report.rejected)
    if not same and not report.error:
        report.changed, report.version = True, (run.settings.parent or 0) + 1


def _add_results(report: Report, run: Run) -> None:
    try:
        for spec in run.dataset.recipe.encoders:
            results = encode.results(run, spec)
            report.encoded[spec.name] = sum(result.count for result in results)
            if (timing := Timing.total(result.timing for result in results)).elapsed:
                report.timing[spec.name] = timing
    except Missing:
        return  # a guard stopped the plan before any batch was cut
    if outcome := run.find("outcome", Outcome):
        version = run.versions.read(outcome.version)
        report.state, report.version, report.changed = outcome.state, version.number, outcome.state == "published"
        if outcome.state != "superseded":
            report.bytes, report.buckets = version.bytes, version.buckets
