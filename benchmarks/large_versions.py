"""Writes the versions and run folders of a large dataset directly, since planning and publishing them is slow.

A small dataset is built by `seeding`, and its records are the pattern. The tables that the pages read are written by
the code that publishes, from made-up samples.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import seeding
from benchmarks.memory_s3 import Bucket
from latentprep.pipeline import artifacts
from latentprep.pipeline.run import Run
from latentprep.schema.progress import Progress, Timing
from latentprep.schema.samples import Notice, Sample
from latentprep.store.records import Record
from latentprep.store.runs import MAX_BATCHES, File, RunFolder
from latentprep.store.shards import Shard
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.summary import summarised

VERSIONS, PER_SHARD = 9, 60
RUNS = ("published", "dry", "encoding")  # the ids of their folders
_WIDTHS = (848, 640, 480)


@cache
def vocabulary() -> list[str]:
    """Gives 30,000 words, the commonest first."""
    draw = np.random.default_rng(0)
    return ["".join(draw.choice(list("etaoinshrdlucmfw"), draw.integers(2, 10))) for _ in range(30_000)]


def file_name(number: int) -> str:
    return f"part-{number // 1000:04}/clip-{number:08}.mp4"


def _sha256(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _shards(count: int, edited: int) -> list[Shard]:
    def shard(number: int, first: int) -> Shard:
        rows, bucket = min(PER_SHARD, count - first), f"{_WIDTHS[number % 3]}x480x121"
        return Shard(bucket=bucket, sha256=_sha256(number, first < edited), rows=rows, bytes=rows * 5_100_000)

    return [shard(number, first) for number, first in enumerate(range(0, count, PER_SHARD))]


def _samples(pattern: Sample, count: int, edited: int) -> Iterator[Sample]:
    """The words follow Zipf's law. The names are shuffled, so a page's samples lie all over the table."""
    draw, words = np.random.default_rng(1), np.array(vocabulary(), object)
    numbers, weights = iter(draw.permutation(count).tolist()), np.cumsum(1 / np.arange(1, len(words) + 1))
    for position, shard in enumerate(_shards(count, edited)):
        captions = words[weights.searchsorted(draw.random((shard.rows, 80)) * weights[-1])].tolist()
        for row, (caption, number) in enumerate(zip(captions, numbers, strict=False)):
            name, sha256, text = file_name(number), _sha256(number), " ".join(caption)
            features = {slot: f"{its[:32]}/{_sha256(slot, number)[:32]}" for slot, its in pattern.features.items()}
            text = f"Edited: {text}" if position * PER_SHARD < edited else text
            known = {"id": f"{name}@0#0", "file_name": name, "file_sha256": sha256, "features": features}
            yield replace(pattern, **known, caption=text, width=_WIDTHS[position % 3], shard=shard.key, row=row)


def _notices(count: int, folder: str, reason: str) -> list[Notice]:
    names = (folder + file_name(number) for number in range(0, count, 20))
    return [Notice(f"{name}@0#0", name, reason, "A sentence on what was found, and what to do.") for name in names]


def seed(bucket: Bucket, file: Path, count: int) -> None:
    """The second version has a tenth of its captions edited. Those after it are copies of it."""
    seeding.fill_source(bucket, 10)
    run_id, _ = seeding.plan(file, bucket.open)
    seeding.pretend_to_encode(bucket, run_id)
    seeding.publish(run_id, bucket.open)
    run = Run.open(seeding.OUTPUT, run_id, bucket.open, Progress())
    versions = Versions(run.store)
    small, rejections = versions.get(), _notices(count, "uncaptioned/", "no_caption")
    pattern = replace(next(versions.samples(small)), height=480, num_frames=121)
    shared = {"rows": count, "inputs": count + len(rejections), "summary": None, "footers": None}
    shared["rejections"] = versions.write_table(Notice, rejections)
    shared["warnings"] = versions.write_table(Notice, _notices(count, "", "enlarged"))

    def large(edited: int) -> Version:
        samples = versions.write_table(Sample, _samples(pattern, count, edited))
        return small.model_copy(update=shared | {"samples": samples, "shards": tuple(_shards(count, edited))})

    versions.rewrite(first := large(0))
    edited = summarised(versions, large(count // 10), first)
    for number in range(2, VERSIONS + 1):
        versions.rewrite(edited.model_copy(update={"number": number, "parent": number - 1}))
    for name in RUNS:
        _write_run(RunFolder(run.store, name, writable=True), run, versions.get())


class _Sizes(Record, frozen=True):
    sizes: list[int]


def _write_run(folder: RunFolder, small: Run, version: Version) -> None:
    """The run that is encoding has the most batches there can be, half of them done and eight under way."""
    assert version.summary
    store, specs, planned = folder.store, small.dataset.recipe.encoders, artifacts.Planned(folder)
    for entry in list(store.list(small.folder.key(""))):
        name = entry.key.removeprefix(small.folder.key(""))
        if folder.run_id == "published" or not name.startswith(("layout", "outcome", "encode_")):
            store.write(folder.key(name), store.read(entry.key))
    request = small.settings.request.model_copy(update={"dry_run": folder.run_id == "dry", "label": folder.run_id})
    settings = small.settings.model_copy(update={"request": request, "parent": VERSIONS - 1})
    File(folder, "settings", artifacts.Settings).write(settings)
    work = dict.fromkeys((spec.name for spec in specs), version.rows)
    known = {"inputs": version.inputs, "buckets": version.buckets, "changes": version.summary.changes}
    planned.summary.write(planned.summary.read().model_copy(update=known | {"to_encode": work, "costs": work}))
    tables = {"rejections": version.rejections, "warnings": version.warnings, "changes": version.summary.changed_rows}
    for name, key in tables.items():
        store.write(folder.key(f"plan/{name}.parquet"), store.read(str(key)))
    if folder.run_id == "published":
        store.write(folder.key("layout/rejections.parquet"), store.read(version.rejections))
        artifacts.LaidOut(folder).summary.write(artifacts.Layout(changed=True, kept=version.shards))
        artifacts.Published(folder).outcome.write(artifacts.Outcome(state="published", version=VERSIONS))
    encoded, size = artifacts.Encoded(folder), max(version.rows // MAX_BATCHES, 1)
    for spec in specs if folder.run_id == "encoding" else ():
        File(folder, f"encode_{spec.name}/batches", _Sizes).write(_Sizes(sizes=[size] * MAX_BATCHES))
        for batch in range(MAX_BATCHES):
            store.write(folder.key(f"encode_{spec.name}/{batch}.parquet"), b"")
            if batch < MAX_BATCHES // 2 + 8:
                encoded.progress(spec, batch).write(artifacts.BatchProgress(found=0, count=1, cost=1, seconds=1))
            if batch < MAX_BATCHES // 2:
                encoded.result(spec, batch).write(artifacts.BatchResult(cost=size, timing=Timing(elapsed=size)))
