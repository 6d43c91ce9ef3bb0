"""The facts in a DAG run's report, from that run's folder in the store."""

from typing import Any, NamedTuple

from latentprep.config.dataset_file import Dataset
from latentprep.pipeline.report import report_of
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import check_collator, layout, validate_schema
from latentprep.pipeline.steps.plan import Plan
from latentprep.schema.errors import LatentprepError, Missing
from latentprep.schema.progress import Progress
from latentprep_plugins.access import DagRunFacts, store_of
from latentprep_plugins.notices import by_reason


class Check(NamedTuple):
    name: str
    passed: int
    batches: int | None  # None until the shards have been laid out


def facts(dataset: Dataset, dag_run: DagRunFacts) -> dict[str, Any]:
    """Without a `report` if scan has not finished, or if the run's folder cannot be read."""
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
    report = report_of(run, list_accepted=False)
    plan = run.find("plan", Plan)
    batches = len(run.batches(layout.STEP)) if run.find("layout", layout.Layout) else None
    return {
        "report": report,
        "dry": run.settings.request.dry_run,
        "abandoned": run.abandoned(),
        "planned": plan.to_encode if plan else None,
        "checks": [Check(name, _passed(run, name), batches) for name in (validate_schema.STEP, check_collator.STEP)],
        "rejections": by_reason(report.rejected),
        "warnings": by_reason(report.warnings),
    }


def _passed(run: Run, check: str) -> int:
    return sum(entry.key.endswith(".passed.json") for entry in run.store.list(run.key(f"{check}/")))
