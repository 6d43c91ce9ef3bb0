"""How long each page takes for a large dataset in S3, beside Airflow's own list of DAGs.

    python -m benchmarks.pages [SAMPLES]

It asks a real `latentprep up`. The dataset is seeded as in no_change_refresh, with no features or thumbnails. Its
second version has every caption changed, which is the most that a page can have to compare.
"""

import json
import os
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from benchmarks.memory_s3 import Bucket
from benchmarks.no_change_refresh import fill_source, plan_without_media, publish_without_tensors
from latentprep.recipes.tiny import pipelines
from latentprep.schema.samples import Notice, Sample
from latentprep.store.versions import Versions
from tests.support.airflow_server import Airflow

ROUNDS = 7


def seed(bucket: Bucket, file: Path, count: int) -> None:
    fill_source(bucket, count)
    run = plan_without_media(bucket, file)
    publish_without_tensors(run)
    versions = Versions(run.store)
    first = versions.get()
    samples = [replace(sample, caption=f"{sample.caption}.") for sample in versions.samples(first)]
    rejections = [sample.notice("too_short", "It is too short.") for sample in samples[::20]]
    tables = {
        "samples": versions.write_table(Sample, samples),
        "rejections": versions.write_table(Notice, rejections),
    }
    versions.commit(first.model_copy(update={"number": 2, "parent": 1} | tables))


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
        pipelines.hunyuan_video(folder / "checkpoint", 0)
        settings = {"name": "bench", "source": f"{Bucket.url}/raw", "output": f"{Bucket.url}/out"}
        (folder / "bench.yaml").write_text(json.dumps(settings | {"checkpoint": "./checkpoint"}))
        seed(bucket, folder / "bench.yaml", count)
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
