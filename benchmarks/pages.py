"""How long each page takes for a large dataset in S3, beside Airflow's own list of DAGs.

    python -m benchmarks.pages [SAMPLES]

It asks a real `latentprep up`. The dataset is made by `large_versions`, with no tensors or thumbnails.
"""

import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from benchmarks import large_versions, seeding
from benchmarks.memory_s3 import Bucket
from tests.support.airflow_server import Airflow

ROUNDS = 5


def pages(count: int) -> dict[str, str]:
    words, name = large_versions.vocabulary(), large_versions.file_name(count // 2)

    def of_dataset(page: str, /, **query: object) -> str:
        return f"/latentprep/datasets/bench{page}?{urlencode(query)}"

    def of_run(page: str, run: str) -> str:
        return f"/latentprep/report{page}?{urlencode({'dag_id': 'bench_refresh', 'run_id': run})}"

    return {
        "Airflow's own list of DAGs": "/ui/dags",
        "datasets": "/latentprep/",
        "dataset": of_dataset(""),
        "gallery, last page": of_dataset("/gallery", page=count // 24),
        "search: a file's name": of_dataset("/gallery", q=name),
        "search: a rare word": of_dataset("/gallery", q=words[-1]),
        "search: the five commonest words": of_dataset("/gallery", q=" ".join(words[:5])),
        "search: one letter": of_dataset("/gallery", q="e"),
        "search: no match": of_dataset("/gallery", q="zebra"),
        "search with two filters": of_dataset("/gallery", q=words[50], bucket="640x480x121", warning="enlarged"),
        "sample": of_dataset("/sample", id=f"{name}@0#0"),
        "changes, last page": of_dataset("/changes", page=count // 10 // 50),
        "rejections, searched": of_dataset("/notices", q="clip-000"),
        "CSV": of_dataset("/notices.csv"),
        **{f"report: {run}": of_run("", run) for run in large_versions.RUNS},
        "a dry run's changes": of_run("/changes", "dry"),
        "a dry run's rejections": of_run("/notices", "dry"),
    }


def add_runs(airflow: Airflow) -> None:
    """Tells Airflow of the runs whose folders are in the store. Their DAG is paused, so no task of theirs starts."""
    dag = "/api/v2/dags/bench_refresh"
    airflow.wait_for_dag("bench_refresh")
    airflow.call(dag, {"is_paused": True}, "PATCH")
    for run in large_versions.RUNS:
        airflow.call(f"{dag}/dagRuns", {"dag_run_id": run, "logical_date": None, "conf": {"dry_run": run == "dry"}})
        airflow.call(f"{dag}/dagRuns/{run}/taskInstances/scan/xcomEntries", {"key": "return_value", "value": run})
        if run != "encoding":
            airflow.call(f"{dag}/dagRuns/{run}", {"state": "success"}, "PATCH")


def seconds(airflow: Airflow, path: str) -> float:
    start = time.perf_counter()
    with urlopen(Request(airflow.url + path, headers={"Authorization": f"Bearer {airflow.token}"})) as reply:
        content = reply.read()
    assert b"Encoders" in content or "/report?" not in path, "the report has not found its run's folder"
    return time.perf_counter() - start


def measure(folder: Path, count: int) -> None:
    airflow, paths = Airflow(folder), pages(count)
    try:
        airflow.log_in()
        add_runs(airflow)
        rounds = [[seconds(airflow, path) for path in paths.values()] for _ in range(ROUNDS)]
    finally:
        airflow.stop()
    for name, times in zip(paths, zip(*rounds, strict=True), strict=True):
        print(f"{name:<34} {statistics.median(times):5.2f} s (first {times[0]:.2f} s, slowest {max(times):.2f} s)")


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with TemporaryDirectory() as temporary, Bucket() as bucket:
        os.environ.update(AWS_ENDPOINT_URL=bucket.endpoint, AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
        large_versions.seed(bucket, seeding.write_dataset_file(Path(temporary)), count)
        measure(Path(temporary), count)


if __name__ == "__main__":
    main()
