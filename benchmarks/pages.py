"""How long each page takes for a large dataset in S3, beside Airflow's own list of DAGs.

    python -m benchmarks.pages [SAMPLES]

It asks a real `latentprep up`. The dataset is made by `seeding`, with no tensors or thumbnails. One input in 21 is
rejected, and its second version has every caption changed.
"""

import os
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from benchmarks import seeding
from benchmarks.memory_s3 import Bucket
from tests.support.airflow_server import Airflow

ROUNDS = 7


def seed(bucket: Bucket, file: Path, count: int) -> None:
    seeding.fill_source(bucket, count)
    for number in range(0, count, 20):
        bucket.open(seeding.SOURCE).write(f"uncaptioned/{number}.mp4", b"")
    for _ in range(2):
        run_id, _ = seeding.plan(file, bucket.open)
        seeding.pretend_to_encode(bucket, run_id)
        seeding.publish(run_id, bucket.open)
        seeding.edit_captions(bucket, count, 1)


def seconds(airflow: Airflow, path: str) -> float:
    start = time.perf_counter()
    with urlopen(Request(airflow.url + path, headers={"Authorization": f"Bearer {airflow.token}"})) as reply:
        reply.read()
    return time.perf_counter() - start


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with TemporaryDirectory() as temporary, Bucket() as bucket:
        folder = Path(temporary)
        os.environ.update(AWS_ENDPOINT_URL=bucket.endpoint, AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
        os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
        seed(bucket, seeding.write_dataset_file(folder), count)
        airflow = Airflow(folder)
        try:
            airflow.log_in()
            run = airflow.trigger("bench_refresh", dry_run=True)["dag_run_id"]
            assert airflow.finished_runs("bench_refresh")[0]["state"] == "success"
            pages = {
                "Airflow's DAGs": "/ui/dags",
                "datasets": "/latentprep/",
                "dataset": "/latentprep/datasets/bench",
                "gallery": f"/latentprep/datasets/bench/gallery?page={count // 24}",
                "CSV": "/latentprep/datasets/bench/notices.csv",
                "report": f"/latentprep/report?{urlencode({'dag_id': 'bench_refresh', 'run_id': run})}",
            }
            rounds = [[seconds(airflow, path) for path in pages.values()] for _ in range(1 + ROUNDS)]
        finally:
            airflow.stop()
    peer = statistics.median(times[0] for times in rounds[1:])
    for name, (first, *times) in zip(pages, zip(*rounds, strict=True), strict=True):
        median = statistics.median(times)
        print(f"{name:<15} {median:5.2f} s (first {first:.2f} s)  {median / peer:5.1f}x")


if __name__ == "__main__":
    main()
