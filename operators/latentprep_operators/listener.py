"""Ends the lease of a DAG run that is over. No task can: a run may be marked as failed while none is running."""

import logging
import threading
from typing import Any

from airflow.listeners import hookimpl

from latentprep.schema.errors import LatentprepError

_log = logging.getLogger(__name__)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _end_aside(dag_run)


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _end_aside(dag_run)


def _end_aside(dag_run: Any) -> None:
    """In a thread, since the caller is the scheduler's loop or a request, and the store may be slow."""
    if dag_run.dag_id.endswith(("_refresh", "_backfill")):
        threading.Thread(target=_end_lease, args=[dag_run.dag_id, dag_run.run_id], daemon=True).start()


def _end_lease(dag_id: str, run_id: str) -> None:
    from latentprep.store import holders
    from latentprep_operators.connections import opener_for
    from latentprep_operators.datasets import read_datasets

    for dataset in read_datasets()[0].values():
        if dataset.name == dag_id.rpartition("_")[0]:
            try:
                store, its = opener_for(dataset)(dataset.output), holders.of_dag_run(dag_id, run_id)
                store.delete([holder.key for holder in holders.listed(store, "runs") if holder.term.what == its])
            except LatentprepError as error:
                _log.warning("The lease of %s's run %s is left to expire: %s", dag_id, run_id, error)
