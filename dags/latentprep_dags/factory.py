"""From a folder of dataset files to DAGs. A broken file becomes a DAG that says what is wrong, and hides no other."""

import textwrap
from pathlib import Path

from airflow.sdk import DAG

from latentprep_dags.build import build_dag, cleanup_dag
from latentprep_operators.datasets import CheckFileOperator, broken_dag_id, read_datasets


def build_dags() -> dict[str, DAG]:
    datasets, broken = read_datasets()
    dags = [_broken_dag(path, error) for path, error in broken.items()]
    for path, dataset in datasets.items():
        dags += [build_dag("refresh", dataset, path), build_dag("backfill", dataset, path), cleanup_dag(dataset, path)]
    return {dag.dag_id: dag for dag in dags}


def _broken_dag(path: Path, error: str) -> DAG:
    # Indented, the message is a code block, whatever it quotes from the file.
    doc = f"This dataset file has no DAGs until it is mended:\n\n{textwrap.indent(error, '    ')}\n"
    with DAG(
        broken_dag_id(path),
        description="A dataset file that cannot be used. The DAG's docs say why.",
        doc_md=doc,
        tags={"latentprep", "broken"},
    ) as dag:
        CheckFileOperator(task_id="check_file", dataset_file=str(path))
    return dag
