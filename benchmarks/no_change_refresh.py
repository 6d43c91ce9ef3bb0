"""Time, memory and S3 requests of a refresh that finds nothing changed, beside boto3 merely listing the source.

    python -m benchmarks.no_change_refresh [SAMPLES ...]

What is measured is the real `latentprep run`, in a process of its own. The version that it finds is seeded: real
scan and plan steps, but made-up probes and shards, which such a refresh never opens. Linux only.
"""

import hashlib
import json
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.memory_s3 import Bucket
from latentprep.pipeline.artifacts import Planned, Probed, Request, Scanned
from latentprep.pipeline.graph import steps_of
from latentprep.pipeline.packing import place
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps.scan import scan
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.tiny import pipelines
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice, Sample
from latentprep.sources.kinds import Probe
from latentprep.store.shards import Shard, intact
from latentprep.store.versions import Version, Versions

ROWS_PER_SHARD = 64  # about what the real model's rows give at 480p
REPEATS = 3

# VmHWM starts anew with the program, while ru_maxrss would include this process's peak.
PEAK = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))\n"
OURS = "from latentprep.cli import main; main()"
PEER = """
import boto3
pages = boto3.client("s3").get_paginator("list_objects_v2").paginate(Bucket="bench", Prefix="raw/")
print(len({item["Key"]: item["ETag"] for page in pages for item in page["Contents"]}))
"""


def fill_source(bucket: Bucket, count: int) -> None:
    """Distinct captions of about 500 characters. Three in ten have quoted text."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(5000)]
    for index in range(count):
        quote = f' A sign reads "{draw.choice(words)} {index}".' if index % 10 < 3 else ""
        stem = f"raw/part-{index // 1000:04}/clip-{index:08}"
        bucket.objects[f"{stem}.mp4"] = str(index).encode()
        bucket.objects[f"{stem}.txt"] = (" ".join(draw.choices(words, k=76)) + quote).encode()


def plan_without_media(bucket: Bucket, file: Path) -> Run:
    dataset = Dataset.load(file)
    run = scan(dataset, Request(), bucket.open(dataset.output), bucket.open, Progress())
    to_probe, probed = Scanned(run.folder).to_probe, Probed(run.writable_folder)
    for batch in to_probe:
        found = [
            Probe(f.file_name, f.stamp, hashlib.sha256(f.file_name.encode()).hexdigest(), 1920, 1080, 6.0, 30.0)
            for f in to_probe.read(batch)
        ]
        probed.found(batch).write(found)
    steps = steps_of(dataset.recipe)
    run.perform(steps["extract_quotes"])
    run.perform(steps["plan"])
    return run


def publish_without_tensors(run: Run) -> None:
    planned, samples, shards = Planned(run.folder).samples.read(), [], []
    for start in range(0, len(planned), ROWS_PER_SHARD):
        rows, content = planned[start : start + ROWS_PER_SHARD], str(start).encode()
        shard = Shard(bucket=rows[0].bucket, sha256=hashlib.sha256(content).hexdigest(), rows=len(rows), bytes=1)
        run.store.write(shard.key, content)
        samples += place(rows, shard.key)
        shards.append(shard)
    intact(run.store, shards)
    versions = Versions(run.store)
    no_notices = versions.write_table(Notice, [])
    version = Version(
        number=1,
        parent=None,
        commit=run.id,
        kind="refresh",
        dataset=run.dataset.name,
        source=run.dataset.source,
        scanned_at=run.settings.scanned_at,
        published_at=datetime.now(UTC),
        made_with=run.settings.made_with,
        columns=run.settings.columns,
        inputs=len(samples),
        rows=len(samples),
        samples=versions.write_table(Sample, samples),
        rejections=no_notices,
        warnings=no_notices,
        shards=tuple(shards),
    )
    versions.commit(version)
    run.lease.release()


def measure(bucket: Bucket, code: str, *arguments: str) -> tuple[float, float, dict[str, int], str]:
    """Seconds, peak megabytes, requests and standard output."""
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
    return seconds, int(done.stderr.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6, dict(bucket.requests), done.stdout


def compare(count: int, file: Path) -> None:
    with Bucket() as bucket:
        fill_source(bucket, count)
        publish_without_tensors(plan_without_media(bucket, file))
        pairs = [(measure(bucket, OURS, "run", str(file), "--json"), measure(bucket, PEER)) for _ in range(REPEATS)]
        bucket.shutdown()
    for ours, peer in pairs:
        report = json.loads(ours[3])
        assert (report["state"], report["rows"], int(peer[3])) == ("unchanged", count, 2 * count), report
    ours, peer = (sorted(runs, key=lambda run: run[0])[REPEATS // 2] for runs in zip(*pairs, strict=True))
    for name, (seconds, megabytes, requests, _) in {"refresh": ours, "listing": peer}.items():
        print(f"{count:>9,}  {name}  {seconds:6.1f} s  {megabytes:5.0f} MB  {requests}")
    print(f"{count:>9,}  ratio    {ours[0] / peer[0]:6.2f}    {ours[1] / peer[1]:5.2f}", flush=True)


def main() -> None:
    with TemporaryDirectory() as folder:
        pipelines.hunyuan_video(Path(folder, "checkpoint"), 0)
        settings = {"name": "bench", "source": f"{Bucket.url}/raw", "output": f"{Bucket.url}/out"}
        file = Path(folder, "bench.yaml")
        file.write_text(json.dumps(settings | {"checkpoint": "./checkpoint"}))
        for count in map(int, sys.argv[1:] or ["10000", "100000"]):
            compare(count, file)


if __name__ == "__main__":
    main()
