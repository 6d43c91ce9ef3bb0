"""Time, memory and S3 requests of refreshing a large dataset, beside boto3 merely listing the source.

    python -m benchmarks.no_change_refresh [SAMPLES ...]

It measures a first build, a refresh that finds nothing changed, and one after 1% of the captions were edited. Each
runs in a process of its own. The second is the real `latentprep run`; `seeding` says what the others leave out.
Linux only.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import seeding
from benchmarks.memory_s3 import Bucket

REPEATS = 3

# VmHWM starts anew with the program, while ru_maxrss would include this process's peak.
PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))\n"
OURS = "from latentprep.cli import main; main()"
PEER = """
import boto3
pages = boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket="bench", Prefix="raw/")
print(len({item["Key"]: item["ETag"] for page in pages for item in page["Contents"]}))
"""
STEPS = """
import json, pathlib
from benchmarks import seeding
from latentprep.store.locations import open_backend
given = pathlib.Path(sys.argv[2]) if sys.argv[1] == "plan" else sys.argv[2]
print(json.dumps(getattr(seeding, sys.argv[1])(given, open_backend)))
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # at the peak
    requests: dict[str, int]
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s  {self.megabytes:5.0f} MB  {self.requests}"


def measure(bucket: Bucket, code: str, *arguments: str) -> Measured:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": bucket.endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    bucket.requests.clear()
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK + code, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    megabytes = int(done.stderr.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return Measured(seconds, megabytes, dict(bucket.requests), done.stdout)


def build(bucket: Bucket, file: Path, title: str) -> None:
    planned = measure(bucket, STEPS, "plan", str(file))
    run_id, steps = json.loads(planned.output)
    print(f"{title}, to the plan  {planned}  {steps}", flush=True)
    seeding.pretend_to_encode(bucket, run_id)
    published = measure(bucket, STEPS, "publish", run_id)
    written, steps = json.loads(published.output)
    print(f"{title}, the rest     {sum(steps.values()):6.1f} s  {published.megabytes:5.0f} MB  {steps}  {written}")


def compare(count: int, file: Path) -> None:
    print(f"{count:,} samples", flush=True)
    with Bucket() as bucket:
        seeding.fill_source(bucket, count)
        build(bucket, file, "first")
        pairs = [(measure(bucket, OURS, "run", str(file), "--json"), measure(bucket, PEER)) for _ in range(REPEATS)]
        for ours, peer in pairs:
            report = json.loads(ours.output)
            assert (report["state"], report["rows"], int(peer.output)) == ("unchanged", count, 2 * count), report
        ours, peer = (sorted(runs, key=lambda run: run.seconds)[REPEATS // 2] for runs in zip(*pairs, strict=True))
        print(f"no change           {ours}\nboto3's listing     {peer}")
        print(f"ratio               {ours.seconds / peer.seconds:6.2f}    {ours.megabytes / peer.megabytes:5.2f}")
        seeding.edit_captions(bucket, count, 0.01)
        build(bucket, file, "1%   ")
        bucket.shutdown()


def main() -> None:
    with TemporaryDirectory() as folder:
        file = seeding.write_dataset_file(Path(folder))
        for count in map(int, sys.argv[1:] or ["100000", "1000000"]):
            compare(count, file)


if __name__ == "__main__":
    main()
