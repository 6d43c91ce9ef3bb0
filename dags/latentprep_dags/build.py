"""The refresh and backfill DAGs. They differ only in where scan gets its samples."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from airflow.sdk import DAG, Asset, TriggerRule, chain

from latentprep.config.dataset_file import Dataset
from latentprep.config.runners import Local
from latentprep.pipeline.steps.encode import step_name
from latentprep_operators import steps
from latentprep_operators.base import LABEL
from latentprep_operators.encode import encode_task
from latentprep_operators.params import build_params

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
| `plan` or `layout` | Too many inputs were rejected or removed. Mend them, or trigger again with **Force** |
| `encode_*` | Its log has the container's output. Clear the task or trigger a new run: finished features are kept |
| `validate_schema` or `check_collator` | A shard did not read back as written. A new run writes it again |

A failed run publishes nothing, and training jobs keep reading the last version.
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
        file: dict[str, Any] = {"dataset_file": str(path)}
        mapped = file | {"map_index_template": LABEL}

        scan = steps.ScanOperator(task_id="scan", kind=kind, **file)
        to_probe = steps.BatchesOperator(task_id="batch_probe", of="probe", **file)
        probe = steps.ProbeOperator.partial(task_id="probe", **mapped).expand(batch=to_probe.output)
        captions = [steps.CaptionOperator(task_id=step.name, **file) for step in recipe.caption_steps]
        plan = steps.PlanOperator(task_id="plan", **file)
        chain(scan, to_probe, probe, *captions, plan)

        layout = steps.LayoutOperator(task_id="layout", **file)
        for spec in recipe.encoders:
            to_encode = steps.BatchesOperator(task_id=f"batch_{spec.name}", of=step_name(spec), **file)
            runner = dataset.runner if spec.precision else Local()  # with no weights, it needs no GPU worker
            encode = encode_task(runner, task_id=step_name(spec), encoder=spec.name, **mapped)
            chain(plan, to_encode, encode.expand(batch=to_encode.output), layout)

        asset = Asset(name=dataset.name, uri=f"latentprep://datasets/{dataset.name}", group="dataset")
        chain(
            steps.AssembleOperator.partial(task_id="assemble", **mapped).expand(batch=layout.output),
            steps.ValidateSchemaOperator.partial(task_id="validate_schema", **mapped).expand(batch=layout.output),
            steps.CheckCollatorOperator.partial(task_id="check_collator", **mapped).expand(batch=layout.output),
            steps.PublishOperator(task_id="publish", outlets=[asset], **file),
            steps.StartAgainOperator(task_id="start_again", trigger_dag_id=dag.dag_id, logical_date=None),
        )
    return dag
