"""Expires old versions, and deletes the files that no kept version needs.

This is a dry run unless **Delete** is on: read the run's **Report** tab first. Pinned versions are always kept.
Pin one with `latentprep pin OUTPUT N` before a long training job.

While a refresh or a backfill is under way, the task deletes nothing and tries again later.
"""

from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG

from latentprep.recipes.dataset import Dataset
from latentprep_operators.params import cleanup_params
from latentprep_operators.steps import CleanupOperator


def cleanup_dag(dataset: Dataset, path: Path) -> DAG:
    with DAG(
        f"{dataset.name}_cleanup",
        description=f"Free the space of old versions of {dataset.name}. A dry run unless asked.",
        doc_md=__doc__,
        tags={"latentprep"},
        params=cleanup_params(),
        max_active_runs=1,
        is_paused_upon_creation=False,
    ) as dag:
        CleanupOperator(task_id="cleanup", dataset_file=str(path), retries=6, retry_delay=timedelta(minutes=10))
    return dag
