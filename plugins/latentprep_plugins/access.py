"""Who may see which dataset, dataset file and DAG run."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import Depends, HTTPException, Request

from latentprep.recipes.dataset import Dataset
from latentprep.store.backend import Backend
from latentprep_operators.connections import opener_for
from latentprep_operators.datasets import broken_dag_id, name_meant_by, read_datasets
from latentprep_plugins.dag_runs import DagRunFacts, find_run, newest_run

BUILDS = ("refresh", "backfill")


class BrokenFile(NamedTuple):
    name: str  # of the dataset, as far as the file still tells
    dag_id: str
    error: str


class FileIsBroken(Exception):
    """A page was asked for of a dataset whose file has a mistake."""


class LastRun(NamedTuple):
    dag_run: DagRunFacts | None
    is_visible: bool  # False if the user may not read the dataset's runs


class Viewer:
    """The user who is logged in. Every route gets at datasets through this, and without a login it cannot be made."""

    def __init__(self, request: Request, user: GetUserDep) -> None:
        self._request, self._user = request, user

    def datasets(self) -> list[Dataset]:
        readable = (dataset for dataset in self._files[0].values() if self._may_read(f"{dataset.name}_refresh"))
        return sorted(readable, key=lambda dataset: dataset.name)

    def broken_files(self) -> list[BrokenFile]:
        """Whoever could read a dataset before its file broke may see why, and so may the readers of its broken DAG."""
        files = (BrokenFile(name_meant_by(path), broken_dag_id(path), error) for path, error in self._files[1].items())
        return [file for file in files if self._may_read(file.dag_id) or self._may_read(f"{file.name}_refresh")]

    def find(self, name: str) -> Dataset | BrokenFile | None:
        """One that the user may not read looks the same as one that does not exist."""
        usable = next((dataset for dataset in self.datasets() if dataset.name == name), None)
        return usable or next((file for file in self.broken_files() if file.name == name), None)

    def dataset(self, name: str) -> Dataset:
        if (found := self.find(name)) is None:
            raise HTTPException(404, "There is no such dataset, or you may not read its refresh DAG.")
        if isinstance(found, BrokenFile):
            raise FileIsBroken(found.error)
        return found

    def last_run(self, name: str) -> LastRun:
        dags = [dag for kind in BUILDS if self._may_read(dag := f"{name}_{kind}", DagAccessEntity.RUN)]
        return LastRun(newest_run(dags), is_visible=bool(dags))

    def run(self, dag_id: str, run_id: str) -> tuple[Dataset | BrokenFile, DagRunFacts] | None:
        """Gives a DAG run with its dataset or broken file, or None for a DAG that has neither."""
        if not self._may_read(dag_id, DagAccessEntity.RUN):
            raise HTTPException(403, "You may not read this DAG's runs.")
        name, _, kind = dag_id.rpartition("_")
        if kind in (*BUILDS, "cleanup"):
            owner = self.find(name)
        else:
            owner = next((file for file in self.broken_files() if file.dag_id == dag_id), None)
        if owner is None:
            return None
        if (facts := find_run(dag_id, run_id)) is None:
            raise HTTPException(404, "There is no such run.")
        return owner, facts

    @cached_property
    def _files(self) -> tuple[dict[Path, Dataset], dict[Path, str]]:
        return read_datasets()

    def _may_read(self, dag_id: str, entity: DagAccessEntity | None = None) -> bool:
        try:
            requires_access_dag("GET", entity, dag_id)(self._request, self._user)
        except HTTPException:
            return False
        return True


LoggedIn = Annotated[Viewer, Depends(Viewer)]


def store_of(dataset: Dataset) -> Backend:
    return opener_for(dataset, patient=False)(dataset.output)
