"""What Airflow knows: who may read which dataset, and what its DAG runs did."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from fastapi import Depends, HTTPException, Request
from sqlalchemy import select

from latentprep.recipes.dataset import Dataset
from latentprep.store.backend import Backend
from latentprep_operators.base import STOPPED
from latentprep_operators.connections import opener_for
from latentprep_operators.datasets import read_datasets

BUILDS = ("refresh", "backfill")


@dataclass(frozen=True)
class DagRunFacts:
    dag_id: str
    run_id: str
    state: str
    queued_at: datetime
    returned: dict[str, Any] = field(default_factory=dict)  # by task, of those that are not mapped
    stopped: dict[str, str] = field(default_factory=dict)  # by task: why it failed or was held
    failed: list[str] = field(default_factory=list)  # tasks


class Viewer:
    """The user who is logged in. Every route gets at datasets through this, and without a login it cannot be made."""

    def __init__(self, request: Request, user: GetUserDep) -> None:
        self._request, self._user = request, user

    def datasets(self) -> list[Dataset]:
        readable = (dataset for dataset in read_datasets()[0].values() if self._may_read(f"{dataset.name}_refresh"))
        return sorted(readable, key=lambda dataset: dataset.name)

    def dataset(self, name: str) -> Dataset:
        """Gives a dataset by name. One that the user may not read looks the same as one that does not exist."""
        for dataset in self.datasets():
            if dataset.name == name:
                return dataset
        raise HTTPException(404, "There is no such dataset, or you may not read its refresh DAG.")

    def last_run(self, dataset: Dataset) -> DagRunFacts | None:
        dags = [dag for kind in BUILDS if self._may_read(dag := f"{dataset.name}_{kind}", DagAccessEntity.RUN)]
        with create_session(scoped=False) as session:
            run = session.scalar(select(DagRun).where(DagRun.dag_id.in_(dags)).order_by(DagRun.id.desc()).limit(1))
            return DagRunFacts(run.dag_id, run.run_id, run.state, run.queued_at or run.run_after) if run else None

    def run(self, dag_id: str, run_id: str) -> tuple[Dataset, DagRunFacts] | None:
        """Gives a DAG run with its dataset, or None for a DAG that is not one of ours."""
        if not self._may_read(dag_id, DagAccessEntity.RUN):
            raise HTTPException(403, "You may not read this DAG's runs.")
        name, _, kind = dag_id.rpartition("_")
        dataset = next((dataset for dataset in self.datasets() if dataset.name == name), None)
        if dataset is None or kind not in (*BUILDS, "cleanup"):
            return None
        with create_session(scoped=False) as session:
            if (run := session.scalar(select(DagRun).filter_by(dag_id=dag_id, run_id=run_id))) is None:
                raise HTTPException(404, "There is no such run.")
            facts = DagRunFacts(dag_id, run_id, run.state, run.queued_at or run.run_after)
            xcoms = select(XComModel).filter_by(dag_id=dag_id, run_id=run_id)
            for xcom in session.scalars(xcoms.where(XComModel.key.in_([STOPPED, "return_value"]))):
                by_task = facts.stopped if xcom.key == STOPPED else facts.returned
                by_task[xcom.task_id] = XComModel.deserialize_value(xcom)
            facts.failed.extend(sorted({ti.task_id for ti in run.get_task_instances(["failed"], session=session)}))
        return dataset, facts

    def _may_read(self, dag_id: str, entity: DagAccessEntity | None = None) -> bool:
        try:
            requires_access_dag("GET", entity, dag_id)(self._request, self._user)
        except HTTPException:
            return False
        return True


LoggedIn = Annotated[Viewer, Depends(Viewer)]


def store_of(dataset: Dataset) -> Backend:
    return opener_for(dataset, patient=False)(dataset.output)
