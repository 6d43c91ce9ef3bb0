"""What editing captions writes, and what the store grows to, beside a fresh build of the same rows.

    python -m benchmarks.edits [CLIPS [EDITS]]

Each edit changes 1% of the captions, drawn at random, and is followed by a real refresh into a local folder. The
networks are the tests' stand-ins, which give noise. A row has 92 kB of latent and about 32 kB of text embedding, in the
proportion of the real model's, and a shard has about 60 rows.
"""

import json
import random
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from latentprep.executors.in_process import build
from latentprep.pipeline.artifacts import Request
from latentprep.recipes.tiny import pipelines
from latentprep.store.local import LocalBackend
from latentprep.store.versions import Versions
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.diff import new_shards
from tests.support import quick_models
from tests.support.clips import write_clip

WIDTH, HEIGHT, FRAMES = 256, 144, 17


def write_source(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        patches = np.random.default_rng(number).integers(0, 256, (1, 3, 4, 3), np.uint8)
        frames = patches.repeat(FRAMES, 0).repeat(HEIGHT // 3, 1).repeat(WIDTH // 4, 2)
        write_clip(folder / f"{number:05}.mp4", frames)
        write_caption(folder, number, 0)


def write_caption(folder: Path, number: int, edit: int) -> None:
    (folder / f"{number:05}.txt").write_text(f"Clip {number:05} after edit {edit:03}. " * 4)


def refresh(folder: Path, output: str) -> dict[str, int]:
    settings = {"name": "bench", "source": "clips", "output": output, "checkpoint": "./checkpoint"}
    video = {"sizes": [f"{WIDTH}x{HEIGHT}"], "frames": [FRAMES]}
    (folder / "bench.yaml").write_text(json.dumps(settings | {"video": video, "shard_size": "8MB"}))
    report = build(folder / "bench.yaml", Request())
    assert report.state == "published", report.error
    return report.encoded


def cleaned_size(store: LocalBackend, drop_features: bool) -> int:
    cleanup(store, Policy(1, 0, 0, drop_features), delete=True)
    return sum(entry.size for entry in store.list())


def main() -> None:
    count, edits = [*map(int, sys.argv[1:]), *[2000, 200][len(sys.argv) - 1 :]]
    quick_models.install()
    with TemporaryDirectory() as temporary:
        folder, draw = Path(temporary), random.Random(0)
        pipelines.hunyuan_video(folder / "checkpoint", 0)
        write_source(folder / "clips", count)
        refresh(folder, "edited")
        edited, fresh = LocalBackend(folder / "edited"), LocalBackend(folder / "fresh")
        versions, shares = [Versions(edited).get()], []
        for edit in range(1, edits + 1):
            for number in draw.sample(range(count), count // 100):
                write_caption(folder / "clips", number, edit)
            before = sum(entry.size for entry in edited.list())
            assert refresh(folder, "edited")["vae"] == 0
            versions.append(Versions(edited).get())
            shares.append(sum(shard.bytes for shard in new_shards(*versions[-2:])) / versions[0].bytes)
            if edit == 1:
                grown = (sum(entry.size for entry in edited.list()) - before) / versions[0].bytes
                print(f"the first edit writes {shares[0]:.2%} in shards, and the store grows by {grown:.2%}")
        later = f"{next((n for n, share in enumerate(shares) if share > 0.02), edits)} edits stay within 2%"
        print(f"{later}; the mean of {edits} is {statistics.mean(shares):.1%}, and the most {max(shares):.1%}")
        refresh(folder, "fresh")
        counts = [len(version.shards) for version in versions]
        print(f"shards: {len(Versions(fresh).get().shards)} fresh, {counts[-1]} at the end, {max(counts)} at the most")
        print(f"their bytes are at most {max(version.bytes for version in versions) / versions[0].bytes:.2f}x")
        for drop_features in (False, True):
            ours, peer = cleaned_size(edited, drop_features), cleaned_size(fresh, drop_features)
            print(f"drop_features={drop_features}: {ours / peer:.2f}x a fresh build, and", end=" ")
            print(f"{ours / versions[-1].bytes:.2f}x its own shards")
        write_caption(folder / "clips", 0, edits + 1)
        print(f"an edit after that encodes {refresh(folder, 'edited')}")


if __name__ == "__main__":
    main()
