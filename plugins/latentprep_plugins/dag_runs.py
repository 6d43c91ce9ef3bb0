"""What Airflow's database knows of a DAG run."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from latentprep_operators.base import OUTCOME, STOPPED

_RETURNED = "return_value"
_WORTH_TELLING = ("failed", "running", "deferred", "queued", "scheduled", "up_for_retry")


@dataclass
class DagRunFacts:
    dag_id: str
    run_id: str
    state: str
    queued_at: datetime
    ended_at: datetime | None
    conf: dict[str, Any]
    # Only `find_run` fills in the rest.
    is_paused: bool = False
    returned: dict[str, Any] = field(default_factory=dict)  # by task
    stopped: dict[str, str] = field(default_factory=dict)  # by task: why it failed or was held
    outcome: dict[str, Any] | None = None  # the state and version that publish ended with
    tasks: Counter[tuple[str, str]] = field(default_factory=Counter)  # how many there are, by state and task

    @classmethod
    def of(cls, run: DagRun) -> Self:
        return cls(run.dag_id, run.run_id, run.state, run.queued_at or run.run_after, run.end_date, run.conf or {})

    @property
    def is_dry(self) -> bool:
        return self.conf.get("dry_run") is True

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("queued", "running")

    def tasks_in(self, *states: str) -> list[str]:
        return sorted({task for state, task in self.tasks if state in states})


def newest_run(dag_ids: list[str]) -> DagRunFacts | None:
    with create_session(scoped=False) as session:
        run = session.scalar(select(DagRun).where(DagRun.dag_id.in_(dag_ids)).order_by(DagRun.id.desc()).limit(1))
        return DagRunFacts.of(run) if run else None


def find_run(dag_id: str, run_id: str) -> DagRunFacts | None:
    with create_session(scoped=False) as session:
        if (run := session.scalar(select(DagRun).filter_by(dag_id=dag_id, run_id=run_id))) is None:
            return None
        facts = DagRunFacts.of(run)
        facts.is_paused = bool(session.scalar(select(DagModel.is_paused).filter_by(dag_id=dag_id)))
        xcoms = select(XComModel).filter_by(dag_id=dag_id, run_id=run_id)
        for xcom in session.scalars(xcoms.where(XComModel.key.in_([STOPPED, OUTCOME, _RETURNED]))):
            value = XComModel.deserialize_value(xcom)
            if xcom.key == OUTCOME:
                facts.outcome = value
            else:
                (facts.stopped if xcom.key == STOPPED else facts.returned)[xcom.task_id] = value
        tasks = select(TaskInstance.state, TaskInstance.task_id).filter_by(dag_id=dag_id, run_id=run_id)
        telling = session.execute(tasks.where(TaskInstance.state.in_(_WORTH_TELLING)))
        facts.tasks.update((str(state), task) for state, task in telling)
    if facts.outcome is None and (published := facts.returned.get("publish")):  # a run of an earlier release
        facts.outcome = {"state": "published", "version": published["version"]}
    return facts
