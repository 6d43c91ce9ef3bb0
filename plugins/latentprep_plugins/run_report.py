"""The facts in a DAG run's report, from that run's folder in the store."""

from contextlib import suppress
from typing import Any, NamedTuple

from latentprep.pipeline.artifacts import Checked, LaidOut, Plan, Planned
from latentprep.pipeline.graph import NEW_SHARDS
from latentprep.pipeline.outlook import Outlook, outlook_of
from latentprep.pipeline.report import Report, add_results, plan_report_of
from latentprep.pipeline.run import Run
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, Missing
from latentprep.schema.progress import Progress
from latentprep.store import tables
from latentprep.store.tables import RangedTable
from latentprep.store.version_file import Changes
from latentprep.store.versions import Versions
from latentprep.upkeep import Policy
from latentprep_plugins import changes
from latentprep_plugins.access import BrokenFile, store_of
from latentprep_plugins.dag_runs import DagRunFacts
from latentprep_plugins.notices import Notices
from latentprep_plugins.overview import rows_changed

_GONE = "A clean-up has deleted them, or the output has moved or is not mounted in the API server."


class Check(NamedTuple):
    name: str
    passed: int
    batches: int | None  # None until the shards have been laid out


def facts(owner: Dataset | BrokenFile, dag_run: DagRunFacts) -> dict[str, Any]:
    """Gives the page's values. There is no `report` if scan has not finished, or if the run's folder cannot be read."""
    known: dict[str, Any] = {"name": owner.name, "dag_run": dag_run, "outcome": dag_run.outcome}
    known |= dict.fromkeys(["broken", "report", "unread", "abandoned", "version", "seconds_left"])
    known["orphan_days"] = dag_run.conf.get("orphan_days", Policy.orphan_days)
    if isinstance(owner, BrokenFile):
        return known | {"broken": owner.error}
    try:
        run = open_run(owner, dag_run)
        return known | (_from_store(run, dag_run) if run else {})
    except Missing:
        return known | {"unread": _GONE} | _from_version(owner, dag_run)
    except LatentprepError as error:  # what Airflow knows of the run is still shown
        return known | {"unread": str(error)}


def open_run(dataset: Dataset, dag_run: DagRunFacts) -> Run | None:
    """Gives None until scan has finished."""
    if not isinstance(run_id := dag_run.returned.get("scan"), str):
        return None
    store = store_of(dataset)
    return Run.open(dataset.output, run_id, lambda _: store, Progress())


def notices_of(run: Run, report: Report | None = None) -> Notices:
    report = report or plan_report_of(run, most_accepted=0)
    if unchanged := run.settings.unchanged:
        keys = [unchanged.warnings]
    else:
        keys = [table.key for table in Planned(run.folder).warning_tables(run.dataset.recipe.caption_steps)]
    return Notices.of_run(report.rejected, [tables.whole(run.store, key) for key in keys if report.inputs])


def planned_changes(run: Run, plan: Plan | None) -> tuple[Changes, RangedTable] | None:
    """Gives None if the run has no plan yet, no version to compare it with, or the same rows as that one."""
    return (plan.changes, RangedTable(run.store, Planned(run.folder).changes.key)) if plan and plan.changes else None


def _from_store(run: Run, dag_run: DagRunFacts) -> dict[str, Any]:
    unchanged, is_dry = run.settings.unchanged, run.settings.request.dry_run
    plan = unchanged.plan if unchanged else Planned(run.folder).summary.find()
    is_laid_out = bool(unchanged or LaidOut(run.folder).summary.find())
    report = plan_report_of(run, most_accepted=0)
    if is_laid_out:  # until then, the encoders' results are in a file for each of up to 1,000 batches
        add_results(report, run)
    outlook = outlook_of(run, plan) if plan and not is_laid_out and not is_dry else {}
    batches, checked = len(run.batch_sizes(NEW_SHARDS)) if is_laid_out else None, Checked(run.folder)
    has_ended = report.state != "planned"
    changed = None if has_ended else planned_changes(run, plan)  # a version has a list of its own
    return {
        "report": report,
        "outcome": {"state": report.state, "version": report.version} if has_ended else dag_run.outcome,
        "parent": run.settings.parent,
        "abandoned": run.abandoned(),
        "planned": plan.to_encode if plan else None,
        "outlook": outlook,
        "seconds_left": _seconds_left(outlook, dag_run),
        "checks": [Check(name, checked.count_passed(name), batches) for name in checked.CHECKS],
        "notices": notices_of(run, report).groups(),
        "changed": changes.examples(*changed) if changed else [],
    }


def _from_version(dataset: Dataset, dag_run: DagRunFacts) -> dict[str, Any]:
    """A version's own file outlasts every clean-up, and names the run that published it."""
    if dag_run.outcome and dag_run.outcome["state"] == "published":
        with suppress(LatentprepError):
            version = Versions(store_of(dataset)).read(dag_run.outcome["version"])
            if version.commit == dag_run.returned["scan"]:
                return {"version": version, "rows_changed": rows_changed(version), "unread": None}
    return {}


def _seconds_left(outlook: dict[str, Outlook], dag_run: DagRunFacts) -> float | None:
    """Shares the encoding that can be estimated among as many devices as are encoding now."""
    encoding = (
        count for (state, task), count in dag_run.tasks.items() if state == "running" and task.startswith("encode_")
    )
    seconds = sum(each.seconds_left or 0 for each in outlook.values())
    return seconds / max(sum(encoding), 1) if seconds and dag_run.is_unfinished else None
