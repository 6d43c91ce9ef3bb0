"""An export beside copying the files that it writes, and what a second export writes after one caption edit.

    python -m benchmarks.exporting [ROWS [ROUNDS]]

Rows hold noise of the real models' shapes and precision, with 128 tokens of text: 832x480x81 for Wan, and 768x512x121
for LTX-2. The two take turns, and both read from the page cache. It needs 50 MB of disk for each row.
"""

import argparse
import os
import shutil
import statistics
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.measuring import measure
from latentprep.export.updating import export
from latentprep.recipes import get_recipe, rows_of
from latentprep.schema.columns import Columns, Latents, LatentShape, SoundShape, TokenShape
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend
from latentprep.store.shards import store_shard
from latentprep.store.version_file import Provenance, Version
from latentprep.store.versions import Versions

TOKENS = 128
# By recipe: a row's pixels, and each column's shape and the precision that its encoder computes in.
ROWS = {
    "wan-2.1": (
        {"width": 832, "height": 480, "num_frames": 81, "fps": 16.0},
        {
            "vae_latent": (LatentShape(channels=16, time=4, space=8), (16, 21, 60, 104), torch.float32),
            "text_embedding": (TokenShape(width=4096, max_tokens=512), (TOKENS, 4096), torch.bfloat16),
        },
    ),
    "ltx-2": (
        {"width": 768, "height": 512, "num_frames": 121, "fps": 24.0},
        {
            "vae_latent": (LatentShape(channels=128, time=8, space=32), (128, 16, 16, 24), torch.bfloat16),
            "video_text_embedding": (TokenShape(width=4096, max_tokens=1024), (TOKENS, 4096), torch.bfloat16),
            "audio_text_embedding": (TokenShape(width=2048, max_tokens=1024), (TOKENS, 2048), torch.bfloat16),
            "audio_latent": (SoundShape(channels=8, bins=16, rate=16_000, hop=640), (8, 127, 16), torch.float32),
        },
    ),
}
TRAINERS = {"wan-2.1": ("musubi-tuner", "diffsynth", "webdataset"), "ltx-2": ("ltx-trainer",)}


def standardising(count: int, axes: tuple[int, ...] | None = None) -> Latents:
    return Latents(posterior="mean", scaled=False, scaling_factor=1, axes=axes, mean=(0.5,) * count, std=(2,) * count)


def publish(store: Backend, name: str, count: int) -> None:
    """Commits version 1, and version 2 as a refresh leaves it after the first row's caption has been edited."""
    recipe, (pixels, tensors), versions = get_recipe(name), ROWS[name], Versions(store)
    shapes = {column: shape for column, (shape, _, _) in tensors.items()}
    columns = Columns(recipe=name, layout=recipe.layout, dtype="float32", shapes=shapes)
    outputs = {slot: output for spec in recipe.encoders for slot, output in spec.slots(spec.name).items()}

    def sample(number: int, caption: str) -> Sample:
        features = {slot: digest(slot, caption if each.role == "text" else number) for slot, each in outputs.items()}
        return Sample(f"{number}.mp4@0#0", f"{number}.mp4", caption, features=features, **pixels)

    def noise(feature: str, column: str) -> torch.Tensor:
        _, sizes, precision = tensors[column]
        return torch.randn(sizes, generator=torch.Generator().manual_seed(int(feature[:8], 16))).to(precision)

    def shard_of(samples: list[Sample]):
        features = ({slot: noise(each.features[slot], outputs[slot].column) for slot in outputs} for each in samples)
        return store_shard(store, samples[0].bucket, columns, map(rows_of(columns).build, samples, features))

    samples, edited = [sample(number, f"Clip {number}.") for number in range(count)], sample(0, "Edited.")
    first, *others = (shard_of(samples[start : start + 48]) for start in range(0, count, 48))
    worn = first.model_copy(update={"rows": first.rows - 1, "dead": (0,)})
    made_with = Provenance(
        **{"checkpoint": "", "checkpoint_commit": None, "stand_in": True, "encoders": {}, "decoder_revision": 0},
        video=None,
        latents=standardising(shapes["vae_latent"].channels),
        other_latents={"audio_latent": standardising(128, (0, 2))} if name == "ltx-2" else {},
    )
    both = [(samples, [first, *others]), ([*samples[1:], edited], [worn, *others, shard_of([edited])])]
    for number, (its_samples, shards) in enumerate(both, 1):
        version = Version(
            **dict.fromkeys(["commit", "dataset", "source", "rejections", "warnings"], "bench"),
            **dict.fromkeys(["scanned_at", "published_at"], datetime.now(UTC)),
            **{"number": number, "parent": None, "kind": "refresh", "inputs": count, "rows": count},
            **{"made_with": made_with, "columns": columns, "shards": tuple(shards)},
            samples=versions.write_table(Sample, its_samples),
            footers=versions.write_footers(shards, None),
        )
        versions.commit(version)


def flushed(write: Callable[[], object], folder: Path) -> tuple[float, float, int]:
    """Gives the seconds until the call returns, the seconds until its files are on the disk, and the peak memory."""

    def flush() -> None:
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())

    shutil.rmtree(folder, ignore_errors=True)
    seconds, peak = measure(write)
    return seconds, seconds + measure(flush)[0], peak


def compare(store: Backend, folder: Path, to: str, rounds: int) -> None:
    dest, copy = folder / "dest", folder / "copy"
    run = partial(export, store, str(dest), to, opener=open_backend, progress=Progress())
    turns = [
        (flushed(partial(run, number=1), dest), flushed(partial(shutil.copytree, dest, copy), copy))
        for _ in range(rounds)
    ]
    cached, on_disk = ([theirs[kind] / ours[kind] for ours, theirs in turns] for kind in (0, 1))
    size = sum(path.stat().st_size for path in dest.rglob("*") if path.is_file())
    rate, peak = size / statistics.median(ours[1] for ours, _ in turns), max(ours[2] for ours, _ in turns)
    print(f"{to}: {size / 1e6:,.0f} MB at {rate / 1e6:,.0f} MB/s, with {peak / 1e6:.0f} MB of memory")
    for name, ratios in [("both on the disk", on_disk), ("the copy left in the page cache", cached)]:
        print(f"  {name}: {statistics.median(ratios):.2f}x the copy's speed ({min(ratios):.2f} to {max(ratios):.2f})")
    again = run(number=2)
    print(f"  after one edit: {again.written} written, {again.bytes_written / 1e6:.1f} MB", flush=True)
    for each in (dest, copy):
        shutil.rmtree(each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int, nargs="?", default=96)
    parser.add_argument("rounds", type=int, nargs="?", default=5)
    asked = parser.parse_args()
    for recipe, trainers in TRAINERS.items():
        with TemporaryDirectory() as temporary:
            publish(store := open_backend(f"{temporary}/store"), recipe, asked.rows)
            for to in trainers:
                compare(store, Path(temporary), to, asked.rounds)


if __name__ == "__main__":
    main()
