"""Shuffled reading beside FastVideo 0.2.1's loader, the bytes taken from S3, and opening a million rows.

    python -m benchmarks.loading

Rows have the real size for 848x480x121, with random values. It needs 4 GB of disk, and FastVideo from `make test`.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
import torch

import latentprep
from benchmarks.measuring import measure
from benchmarks.memory_s3 import Bucket
from latentprep.recipes import HUNYUAN_VIDEO
from latentprep.schema.columns import Columns, VideoUsed
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend
from latentprep.store.ranges import Footer
from latentprep.store.shards import Shard, store_shard
from latentprep.store.version_file import Provenance, Version
from latentprep.store.versions import Versions
from latentprep.upkeep.pull import pull
from tests.support import fastvideo
from tests.support.rows import columns, make_row

FILES, PER_FILE = 2, 64  # FastVideo's default is 64 rows, in one row group
ROUNDS, TOKENS = 9, 128
COLUMNS = Columns(recipe=HUNYUAN_VIDEO.name, layout=HUNYUAN_VIDEO.layout, dtype="float32", shapes={})


def real_rows(file: int) -> Iterator[dict]:
    """The VAE computes in float16 and Qwen in bfloat16, which decides how well their float32 copies compress."""
    torch.manual_seed(file)
    for index in range(PER_FILE):
        row = make_row(f"{file}-{index}", glyphs=(20 * (index % 4 == 0), 1472), width=848, height=480, num_frames=121)
        row |= columns("vae_latent", torch.randn(32, 31, 30, 53).half().float())
        yield row | columns("text_embedding", torch.randn(TOKENS, 3584).bfloat16().float())


def commit(store: Backend, shards: list[Shard], footers: list[Footer]) -> None:
    """With only what a reader looks at."""
    video, now, rows = VideoUsed(sizes=(), frames=(), fps=24), datetime.now(UTC), sum(shard.rows for shard in shards)
    made = {"checkpoint": "", "checkpoint_commit": None, "stand_in": False, "encoders": {}, "decoder_revision": 0}
    names = dict.fromkeys(["commit", "dataset", "source", "samples", "rejections", "warnings"], "")
    version = Version(
        **names,
        **{"number": 1, "parent": None, "kind": "refresh", "scanned_at": now, "published_at": now},
        **{"columns": COLUMNS, "inputs": rows, "rows": rows, "shards": tuple(shards)},
        made_with=Provenance(**made, video=video, latents=None),
        footers=Versions(store).write_table(Footer, footers) if footers else None,
    )
    Versions(store).commit(version)


def theirs(folder: Path) -> Iterable:
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    build = fastvideo.load("parquet_dataset_map_style").build_parquet_map_style_dataloader
    return build(str(folder), 1, 0, schema, text_padding_length=TOKENS)[1]  # no padding, so no handicap


def speed(folder: Path) -> None:
    contenders: dict[str, tuple[Iterable, int]] = {
        "ours, on our files": (latentprep.dataloader(folder / "store"), 128),
        "FastVideo, on our files": (theirs(folder / "pulled"), 128),
        "FastVideo, on its files": (theirs(folder / "theirs"), 6),
        "ours, on its files": (latentprep.dataloader(folder / "theirs"), 6),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, (loader, count) in contenders.items():
            start = time.perf_counter()
            taken = sum(1 for _ in islice(loader, count))
            times[name].append(1000 * (time.perf_counter() - start) / taken)
    ours = statistics.median(times["ours, on our files"][1:])
    for name, (_, *counted) in times.items():
        each = statistics.median(counted)
        print(f"{name:<26} {each:7.1f} ms a sample ({min(counted):.1f} to {max(counted):.1f})  {each / ours:.2f}x ours")


def traffic(bucket: Bucket, call: Callable[[], object]) -> tuple[float, int, int, int]:
    """Seconds, peak memory, bytes sent, and requests to shards."""
    bucket.requests.clear()
    bucket.sent = 0
    return *measure(call), bucket.sent, bucket.requests["RANGE"]


def transfer(bucket: Bucket, store: Backend, shards: list[Shard]) -> None:
    copy = bucket.open(f"{bucket.url}/copy")
    for entry in store.list():
        copy.write(entry.key, store.read(entry.key))
    stored = {}
    for shard in shards:
        with store.local_file(shard.key) as path:
            metadata = pq.read_metadata(path)
            for group, name in enumerate(pq.read_table(path, columns=["id"])["id"].to_pylist()):
                chunks = map(metadata.row_group(group).column, range(metadata.num_columns))
                stored[name] = sum(chunk.total_compressed_size for chunk in chunks)

    def read(count: int) -> None:
        names: list[str] = []

        def open_and_read() -> None:
            names.extend(batch["info_list"][0]["id"] for batch in islice(latentprep.dataloader(copy.url), count))

        _, _, sent, reads = traffic(bucket, open_and_read)
        ratio = sent / sum(stored[name] for name in names)
        print(f"from S3, {count} samples: {reads} ranged reads, {ratio:.4f}x their stored bytes, opening included")

    read(8)
    read(FILES * PER_FILE)


def million(bucket: Bucket, shard: Shard) -> None:
    """The shards do not exist. A version with so many has no table of footers."""
    count = 1_000_000 // shard.rows
    shards = [shard.model_copy(update={"sha256": digest(index) * 2}) for index in range(count)]
    store = bucket.open(f"{bucket.url}/million")
    commit(store, shards, [])
    seconds, peak, sent, reads = traffic(bucket, lambda: next(iter(latentprep.dataloader(store.url).sampler)))
    print(
        f"opening and shuffling {count * shard.rows:,} rows in S3: {seconds:.1f} s, {peak / 1e6:.0f} MB of memory, "
        f"{sent / 1e6:.0f} MB fetched, {reads} reads of shards"
    )


def main() -> None:
    bucket = Bucket()
    os.environ.update(AWS_ENDPOINT_URL=bucket.endpoint, AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        store = open_backend(str(folder / "store"))
        shards = [store_shard(store, "848x480x121", COLUMNS, real_rows(file)) for file in range(FILES)]
        footers = [Footer.fetch(store, shard.key, shard.bytes) for shard in shards]
        commit(store, shards, footers)
        pull(store, folder / "pulled", None, Progress())
        (folder / "theirs").mkdir()
        for file in range(FILES):
            table = pa.Table.from_pylist(list(real_rows(file)), fastvideo.load("dataloader.schema").pyarrow_schema_t2v)
            pq.write_table(table, folder / f"theirs/data_chunk_{file}.parquet", compression="zstd")
        print(f"{shards[0].bytes / PER_FILE / 1e6:.1f} MB stored a row, pyarrow {pa.__version__}")
        speed(folder)
        transfer(bucket, store, shards)
        million(bucket, shards[0])


if __name__ == "__main__":
    main()
