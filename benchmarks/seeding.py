"""Builds a large dataset with no media and no tensors, for measuring what depends on the number of samples.

Every step that sees the whole dataset is the real one. Stand-ins take the place of those that work clip by clip: the
first reading of each file, the encoders, and writing and checking shards.
"""

import hashlib
import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.memory_s3 import Bucket
from latentprep.pipeline.artifacts import Assembled, Checked, LaidOut, Planned, Receipt, Request, Written
from latentprep.pipeline.graph import steps_of
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Step
from latentprep.pipeline.steps.scan import scan
from latentprep.pipeline.steps.validate_schema import check_whole
from latentprep.recipes.dataset import Dataset
from latentprep.schema.progress import Progress
from latentprep.sources.captions import Caption
from latentprep.sources.kinds import Clips, Probe
from latentprep.store import features
from latentprep.store.index import Index
from latentprep.store.locations import Opener
from latentprep.store.shards import Shard

SOURCE, OUTPUT = f"{Bucket.url}/raw", f"{Bucket.url}/out"
# The sizes of the real model's features at 480p, which give about 60 rows to a shard.
FEATURES = {"vae": bytes(3_150_000), "qwen": bytes(1_080_000), "byt5": bytes(90_000)}


def write_dataset_file(folder: Path) -> Path:
    from latentprep.recipes.tiny import pipelines  # not at the top: PyTorch would count in the measured memory

    pipelines.hunyuan_video(folder / "checkpoint", 0)
    settings = {"name": "bench", "source": SOURCE, "output": OUTPUT, "checkpoint": "./checkpoint"}
    (folder / "bench.yaml").write_text(json.dumps(settings))
    return folder / "bench.yaml"


def _stem(number: int) -> str:
    return f"part-{number // 1000:04}/clip-{number:08}"


def fill_source(bucket: Bucket, count: int) -> None:
    """Adds clips, with an index that knows them. Captions have about 500 characters, and three in ten a quote."""
    draw, source, store = random.Random(0), bucket.open(SOURCE), bucket.open(OUTPUT)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 9))) for _ in range(5000)]

    def stamp_of_new(name: str, content: str) -> str:
        source.write(name, content.encode())
        entry = source.stat(name)
        assert entry
        return entry.stamp

    def caption(number: int) -> Caption:
        quote = f' A sign reads "{draw.choice(words)} {number}".' if number % 10 < 3 else ""
        name, text = f"{_stem(number)}.txt", " ".join(draw.choices(words, k=76)) + quote
        return Caption(name, stamp_of_new(name, text), text)

    def probe(number: int) -> Probe:
        name = f"{_stem(number)}.mp4"
        return Probe(name, stamp_of_new(name, str(number)), _sha256(name.encode()), 1920, 1080, 6.0, 30.0)

    Index(store, "captions", Caption).write(map(caption, range(count)))
    Index(store, Clips.index_name, Probe).write(map(probe, range(count)))


def edit_captions(bucket: Bucket, count: int, share: float) -> None:
    source = bucket.open(SOURCE)
    for number in random.Random(1).sample(range(count), round(share * count)):
        source.write(f"{_stem(number)}.txt", b"Edited: " + source.read(f"{_stem(number)}.txt"))


class Timed(dict[str, float]):
    """Seconds by step."""

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[name] = round(time.perf_counter() - start, 1)


def plan(file: Path, opener: Opener) -> tuple[str, Timed]:
    """Takes a refresh as far as its plan, and gives the run's id."""
    dataset, timed = Dataset.load(file), Timed()
    with timed("scan"):
        run = scan(dataset, Request(), opener(OUTPUT), opener, Progress())
    for name in ("extract_quotes", "plan"):
        with timed(name):
            run.perform(steps_of(dataset.recipe)[name])
    return run.id, timed


def pretend_to_encode(bucket: Bucket, run_id: str) -> None:
    run = Run.open(OUTPUT, run_id, bucket.open, Progress())
    for spec in run.dataset.recipe.encoders:
        work = Planned(run.folder).work(spec)
        for item in (item for batch in work for item in work.table(batch) if item.counted):
            run.store.write(features.key_of(item.feature), FEATURES[spec.name])


def publish(run_id: str, opener: Opener) -> tuple[str, Timed]:
    """Takes a run from its layout to its end. It also says how many rows went into new shards."""
    run, timed = Run.open(OUTPUT, run_id, opener, Progress()), Timed()
    steps = steps_of(run.dataset.recipe)
    with timed("layout"):
        run.perform(steps["layout"])
    _pretend_to_assemble(run)
    with timed("validate_schema"):
        assert not list(run.perform(Step("validate_schema", check_whole)))
    with timed("publish"):
        run.perform(steps["publish"])
    run.lease.release()
    return f"{sum(LaidOut(run.folder).to_write.sizes()):,} rows written", timed


def _pretend_to_assemble(run: Run) -> None:
    laid_out, checked = LaidOut(run.folder), Checked(run.writable_folder)
    for batch in laid_out.to_write:
        shards, stamps = [], {}
        for rows in laid_out.shards(batch):
            content = f"{run.id} {rows[0].id}".encode() + b"\0\0\0\0PAR1"  # which ends as parquet does
            shard = Shard(bucket=rows[0].bucket, sha256=_sha256(content), rows=len(rows), bytes=len(content))
            run.store.write(shard.key, content)
            entry = run.store.stat(shard.key)
            assert entry
            shards.append(shard)
            stamps[shard.key] = entry.stamp
        Assembled(run.writable_folder).written(batch).write(Written(shards=tuple(shards)))
        for check in checked.CHECKS:
            checked.receipt(check, batch).write(Receipt(stamps=stamps))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
