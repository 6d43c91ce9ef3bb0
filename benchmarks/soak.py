"""Builds and refreshes a dataset in MinIO under random faults, and compares the result with a clean build.

    python -m benchmarks.soak [--seed 0] [--clips 300]

Commands are paused, cut off from the server, terminated and killed, and clean-ups run between and beside them. One that
ends in a fault is only started again, as a scheduler would. The seed fixes the clips, the edits and the series of
faults, but not where in the work each one lands. It needs Linux, and `minio` on the PATH.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import boto3
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from latentprep.schema.progress import Progress
from latentprep.store import holders, locations
from latentprep.store.versions import Versions
from latentprep.upkeep.validate import validate
from tests.support import servers
from tests.support.clips import noise, write_clip
from tests.support.faults import faulty_proxy

DECODE_TIMEOUT = 3  # seconds. Every pause is longer
REFRESHES = 4
MOST_STARTS = 60  # of one command
FAULTS = ("pause", "freeze", "drop", "hang", "SIGTERM", "SIGKILL", "clean-up beside it")
SOAKED, CLEAN = "s3://soak/soaked", "s3://soak/clean"
CLEANUP = ("cleanup", "--delete", "--keep", "1", "--keep-days", "0")

open_backend = cache(locations.open_backend)


class Soak:
    def __init__(self, folder: Path, proxy: Any, seed: int) -> None:
        self._folder, self._proxy, self._draw = folder, proxy, random.Random(seed)
        self.faults, self.starts = Counter[str](), Counter[str]()
        self.aimed = 0  # faults that came just as an encoder had finished an input
        self._series: list[str] = []
        self._store = open_backend(SOAKED)

    def until_it_succeeds(self, command: str, *options: str) -> None:
        for _ in range(MOST_STARTS):
            self.starts[command] += 1
            with self._started(command, *options) as process:
                # Starting takes a few seconds, in which a fault would meet no work.
                _wait_until(process, lambda: self._holds_a_lease(process))
                signalled = False
                while not _ends_within(process, self._draw.expovariate(1 / (8 if command == "run" else 0.4))):
                    # Loading a tiny model takes longer than using it, so half of a run's faults wait for an encoder.
                    if is_aimed := command == "run" and self._draw.random() < 0.5:
                        _wait_until(process, partial(self._has_encoded_since, self._encoded_bytes()))
                    if process.poll() is None:
                        self.aimed += is_aimed
                        signalled |= self._strike(process)
            if process.returncode == 0:
                return
            if not signalled:
                sys.exit(f"`latentprep {command}` failed by itself:\n{(self._folder / 'log').read_text()[-2000:]}")
        sys.exit(f"`latentprep {command}` did not succeed in {MOST_STARTS} starts.")

    def _strike(self, process: "subprocess.Popen[bytes]") -> bool:
        """Gives True if the fault is meant to end the process."""
        self._series = self._series or self._draw.sample(FAULTS, len(FAULTS))
        fault, seconds = self._series.pop(), self._draw.uniform(DECODE_TIMEOUT + 1, 12)
        self.faults[fault] += 1
        if fault in ("SIGTERM", "SIGKILL"):
            process.send_signal(signal.Signals[fault])
            process.wait(120)
            return True
        if fault in ("drop", "hang"):
            self._proxy.choose = lambda *_: fault
            time.sleep(seconds)
            self._proxy.choose = lambda *_: None
        elif fault == "clean-up beside it":
            with self._started(*CLEANUP) as beside:
                beside.wait()
        else:  # Ctrl-Z stops the command alone, and a frozen container its decoders too
            main = psutil.Process(process.pid)
            family = [main, *(main.children(recursive=True) if fault == "freeze" else ())]
            _signal_each(family, signal.SIGSTOP)
            time.sleep(seconds)
            _signal_each(family, signal.SIGCONT)
        return False

    def _encoded_bytes(self) -> int:
        return (self._folder / "soaked.encoded").stat().st_size

    def _has_encoded_since(self, size: int) -> bool:
        return self._encoded_bytes() > size

    def _holds_a_lease(self, process: "subprocess.Popen[bytes]") -> bool:
        return any(h.term.process and h.term.process.pid == process.pid for h in holders.listed(self._store))

    @contextmanager
    def _started(self, command: str, *options: str) -> "Iterator[subprocess.Popen[bytes]]":
        variables = {"AWS_ENDPOINT_URL": self._proxy.url, "TMPDIR": str(self._folder / "tmp")}
        with started(self._folder, "soaked", [command, "soaked.yaml", *options], variables) as process:
            yield process


@contextmanager
def started(
    folder: Path, name: str, arguments: list[str], variables: dict[str, str]
) -> "Iterator[subprocess.Popen[bytes]]":
    """Runs `latentprep`, with each input that an encoder finishes noted in the file NAME.encoded."""
    command = [sys.executable, "-m", "benchmarks.counted", str(folder / f"{name}.encoded"), *arguments]
    variables = dict(os.environ) | variables | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def _wait_until(process: "subprocess.Popen[bytes]", condition: Callable[[], bool]) -> None:
    while process.poll() is None and not condition():
        time.sleep(0.05)


def _ends_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _signal_each(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def minio(folder: Path) -> Iterator[str]:
    """Starts a server with one bucket, and points boto3 at it and at nothing else."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    with servers.minio(folder) as endpoint:
        os.environ.update(
            AWS_ENDPOINT_URL=endpoint,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_ACCESS_KEY_ID=servers.ACCESS_KEY,
            AWS_SECRET_ACCESS_KEY=servers.SECRET_KEY,
        )
        boto3.client("s3").create_bucket(Bucket="soak")
        yield endpoint


def add_clip(folder: Path, number: int, seed: int) -> None:
    blocks = noise((seed, number), frames=9, width=16, height=12)
    path = write_clip(folder / "clip.mp4", blocks.repeat(40, axis=1).repeat(40, axis=2), fps=16, yuv={})
    source = open_backend("s3://soak/clips")
    source.upload(f"{number:04}.mp4", path)
    source.write(f"{number:04}.txt", f"Pattern {number} moves to the right.".encode())


def edit(folder: Path, numbers: list[int], draw: random.Random, seed: int) -> None:
    """Replaces a tenth of the clips with new ones, and rewrites a tenth of the captions."""
    source, tenth, first_new = open_backend("s3://soak/clips"), len(numbers) // 10, max(numbers) + 1
    for number in draw.sample(numbers, tenth):
        source.delete([f"{number:04}.mp4", f"{number:04}.txt"])
        numbers.remove(number)
    for number in draw.sample(numbers, tenth):
        source.write(f"{number:04}.txt", f"Pattern {number}, as described anew: {draw.random()}.".encode())
    for number in range(first_new, first_new + tenth):
        add_clip(folder, number, seed)
        numbers.append(number)


def rows_of(output: str) -> dict[str, dict[str, Any]]:
    store, rows = open_backend(output), {}
    for shard in Versions(store).get().shards:
        table = pq.read_table(pa.BufferReader(store.read(shard.key))).to_pylist()
        rows |= {table[number]["id"]: table[number] for number in shard.live}
    return rows


def differences(soaked: dict[str, dict[str, Any]], clean: dict[str, dict[str, Any]]) -> tuple[int, float]:
    """Counts the rows that differ. A text embedding's last bits depend on the captions that shared its batch."""
    text, wrong, worst = "text_embedding_bytes", len(soaked.keys() ^ clean.keys()), 0.0
    for name in soaked.keys() & clean.keys():
        if soaked[name] | {text: None} != clean[name] | {text: None}:
            wrong += 1
            continue
        ours, theirs = (np.frombuffer(rows[name][text], np.float32) for rows in (soaked, clean))
        worst = max(worst, float(np.abs(ours - theirs).max()))
    return wrong, worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=300)
    given, began = parser.parse_args(), time.monotonic()
    with (
        TemporaryDirectory() as name,
        minio(Path(name, "minio")) as endpoint,
        faulty_proxy(endpoint, lambda *_: None) as proxy,
    ):
        folder, numbers, draw = Path(name), list(range(given.clips)), random.Random(given.seed)
        _prepare(folder)
        for number in numbers:
            add_clip(folder, number, given.seed)
        soak, rejected = Soak(folder, proxy, given.seed), 0
        for refresh in range(1 + REFRESHES):
            if refresh:
                edit(folder, numbers, draw, given.seed)
            soak.until_it_succeeds("run")
            newest = Versions(open_backend(SOAKED)).get()
            rejected += newest.inputs - newest.rows
            soak.until_it_succeeds(*CLEANUP, "--orphan-days", "0", *["--drop-features"] * (refresh % 2))
            print(f"Version {newest.number}: {newest.rows} rows, after {soak.faults.total()} faults.", flush=True)
        with started(folder, "clean", ["run", "clean.yaml"], {}) as clean:
            clean.wait()
        wrong, worst = differences(rows_of(SOAKED), rows_of(CLEAN))
        errors = validate(SOAKED, None, Progress()).errors
        left = [*holders.listed(open_backend(SOAKED)), *(folder / "tmp").glob("latentprep-*")]
        encoded = Counter((folder / "soaked.encoded").read_text().splitlines())

    print(f"Seed {given.seed}, {time.monotonic() - began:.0f} s. Faults: {dict(soak.faults)}")
    print(f"{soak.aimed} of them came in the midst of encoding. Starts: {dict(soak.starts)}")
    for encoder in sorted({line.split()[0] for line in encoded}):
        times = [count for line, count in encoded.items() if line.split()[0] == encoder]
        again = sum(times) - len(times)
        print(f"{encoder}: {len(times)} inputs, and {again} encodings more ({again / len(times):.1%}).")
    print(f"Rows that differ from a clean build: {wrong}. Text embeddings differ by at most {worst:.1e}.")
    print(f"Rejected: {rejected}. Errors of validate: {len(errors)}. Leases and temporary folders left: {len(left)}.")
    sys.exit(bool(wrong or worst > 1e-4 or rejected or errors or left))


def _prepare(folder: Path) -> None:
    (folder / "tmp").mkdir()
    (folder / "soaked.encoded").touch()
    with started(folder, "clean", ["tiny-checkpoint", "checkpoint", "--recipe", "wan-2.1"], {}) as writing:
        writing.wait()
    for name, output in (("soaked", SOAKED), ("clean", CLEAN)):
        settings = {"name": name, "source": "s3://soak/clips", "output": output, "recipe": "wan-2.1"}
        video = {"sizes": ["128x96"], "frames": [9]}
        limits = {"decode_timeout": DECODE_TIMEOUT, "max_rejected": 1, "shard_size": "2MB", "precision": "float32"}
        (folder / f"{name}.yaml").write_text(
            json.dumps(settings | limits | {"checkpoint": "checkpoint", "video": video})
        )


if __name__ == "__main__":
    main()
