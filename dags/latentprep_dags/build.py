"""A dataset's three DAGs. Refresh and backfill differ only in where scan gets its samples."""

from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

from airflow.sdk import DAG, Asset, TriggerRule

from latentprep.config.runners import Local
from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline import graph
from latentprep.pipeline.step import Step
from latentprep.recipes.dataset import Dataset
from latentprep_operators import steps
from latentprep_operators.base import LABEL, StepOperator
from latentprep_operators.encode import encode_task
from latentprep_operators.params import build_params, cleanup_params

_PURPOSE = {
    "refresh": "Brings the dataset up to date with its source, and publishes a version if anything changed.",
    "backfill": "Brings the newest version's samples up to today's schema and settings, or imports FastVideo parquet.",
}
_RUNBOOK = """
Start with the run's **Report** tab: it has the work done, the rejections, and why a task stopped. **Datasets**, in the
navigation, shows what was published.

Only features that are not in the store are encoded. Skipped tasks had nothing to do. If `start_again` ran, this run
lost a race or found a damaged feature, and a new run has taken over.

| If this fails | Then |
|---|---|
| `scan` | The report names the param, source, credential or checkpoint that is wrong, or asks for a backfill |
| `plan` or `layout` | Too many inputs were rejected or removed. Check the source's mount before you use **Force** |
| `encode_*` | Its log has the container's output. Clear the task or trigger a new run: finished features are kept |
| `validate_schema` or `check_collator` | A shard did not read back as written. A new run writes it again |
| `export` | The version is published. Mend what the report names, and clear the task or wait for the next run |

A run that fails before that publishes nothing, and training jobs keep reading the last version.
"""
_CLEANUP_RUNBOOK = """Expires old versions, and deletes the files that no kept version needs.

This is a dry run unless **Delete** is on: read the run's **Report** tab first. Pinned versions are always kept.
Pin one with `latentprep pin OUTPUT N` before a long training job.

While a refresh or a backfill is under way, the task deletes nothing and tries again later.
"""


def build_dag(kind: Literal["refresh", "backfill"], dataset: Dataset, path: Path) -> DAG:
    recipe, schedule = dataset.recipe, dataset.schedule if kind == "refresh" else None
    with DAG(
        f"{dataset.name}_{kind}",
        description=_PURPOSE[kind],
        doc_md=f"{_PURPOSE[kind]}\n{_RUNBOOK}",
        params=build_params(),
        tags={"latentprep", recipe.name},
        schedule=schedule,
        # With no start date, the first tick keeps moving forward each time that the file is parsed.
        start_date=datetime(2020, 1, 1, tzinfo=UTC),
        catchup=False,
        max_active_runs=1,
        # Unpausing a scheduled DAG starts a run at once, so that is left to a person.
        is_paused_upon_creation=schedule is not None,
        # A map over no batches is skipped, which is usual: a caption edit gives the VAE nothing to do.
        default_args={"trigger_rule": TriggerRule.NONE_FAILED, "retries": 2, "retry_delay": timedelta(minutes=1)},
    ) as dag:
        asset = Asset(name=dataset.name, uri=f"latentprep://datasets/{dataset.name}", group="dataset")
        special: dict[str, Any] = {
            "scan": partial(steps.ScanOperator, kind=kind),
            "publish": partial(steps.PublishOperator, outlets=[asset]),
            "export": steps.ExportOperator,
        }
        earlier: list[Any] = []
        for stage in graph.stages(recipe):
            applying = [step for step in stage if step.applies_to(dataset)]
            earlier = [_add_task(dag, step, earlier, special, dataset, path) for step in applying] or earlier
        again = steps.StartAgainOperator(task_id="start_again", trigger_dag_id=dag.dag_id, logical_date=None)
        again.set_upstream(dag.get_task("publish"))
    return dag


def _add_task(dag: DAG, step: Step, earlier: list[Any], special: dict[str, Any], dataset: Dataset, path: Path) -> Any:
    """Adds a step's task after the earlier stage. A mapped one also gets a task that lists its batches, if need be."""
    arguments: dict[str, Any] = {"task_id": step.name, "dataset_file": str(path)}
    if step.mapped is None:
        task = special.get(step.name, StepOperator)(**arguments)
        task.set_upstream(earlier)
        return task
    if not dag.has_task(lister := step.mapped.listed_by):
        StepOperator(task_id=lister, dataset_file=str(path)).set_upstream(earlier)
        earlier = [dag.get_task(lister)]
    if isinstance(step.subject, EncoderSpec):
        runner = dataset.runner if step.needs_gpu else Local()
        unmapped = encode_task(runner, encoder=step.subject.name, map_index_template=LABEL, **arguments)
    else:
        unmapped = StepOperator.partial(map_index_template=LABEL, **arguments)
    task = unmapped.expand(batch=dag.get_task(lister).output)
    task.set_upstream(earlier)
    return task


def cleanup_dag(dataset: Dataset, path: Path) -> DAG:
    with DAG(
        f"{dataset.name}_cleanup",
        description=f"Free the space of old versions of {dataset.name}. A dry run unless asked.",
        doc_md=_CLEANUP_RUNBOOK,
        tags={"latentprep"},
        params=cleanup_params(),
        max_active_runs=1,
        is_paused_upon_creation=False,
    ) as dag:
        steps.CleanupOperator(task_id="cleanup", dataset_file=str(path), retries=6, retry_delay=timedelta(minutes=10))
    return dag
