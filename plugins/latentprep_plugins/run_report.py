"""The facts in a DAG run's report, from that run's folder in the store."""

from typing import Any, NamedTuple

from latentprep.pipeline.artifacts import Checked, LaidOut, Planned
from latentprep.pipeline.graph import NEW_SHARDS
from latentprep.pipeline.report import report_of
from latentprep.pipeline.run import Run
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, Missing
from latentprep.schema.progress import Progress
from latentprep_plugins.access import DagRunFacts, store_of
from latentprep_plugins.notices import by_reason


class Check(NamedTuple):
    name: str
    passed: int
    batches: int | None  # None until the shards have been laid out


def facts(dataset: Dataset, dag_run: DagRunFacts) -> dict[str, Any]:
    """Gives the page's values. There is no `report` if scan has not finished, or if the run's folder cannot be read."""
    if not isinstance(run_id := dag_run.returned.get("scan"), str):
        return {}
    try:
        store = store_of(dataset)
        return _from_store(Run.open(dataset.output, run_id, lambda _: store, Progress()))
    except Missing:
        return {"unread": "A clean-up has deleted them, or the output has moved or is not mounted in the API server."}
    except LatentprepError as error:  # what Airflow knows of the run is still shown
        return {"unread": str(error)}


def _from_store(run: Run) -> dict[str, Any]:
    report = report_of(run, most_accepted=0)
    unchanged = run.settings.unchanged
    plan = unchanged.plan if unchanged else Planned(run.folder).summary.find()
    laid_out, checked = LaidOut(run.folder), Checked(run.folder)
    batches = len(run.batch_sizes(NEW_SHARDS)) if unchanged or laid_out.summary.find() else None
    return {
        "report": report,
        "dry": run.settings.request.dry_run,
        "abandoned": run.abandoned(),
        "planned": plan.to_encode if plan else None,
        "checks": [Check(name, checked.count_passed(name), batches) for name in checked.CHECKS],
        "rejections": by_reason(report.rejected),
        "warnings": by_reason(report.warnings),
    }
