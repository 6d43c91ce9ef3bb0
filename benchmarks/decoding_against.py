"""The CPU time of measuring and decoding files, beside that of another checkout of latentprep.

    python -m benchmarks.decoding_against CHECKOUT FILE ...

Each checkout has a process of its own, and they take turns. Below 1 means that this one is faster.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ROUNDS = 15

_WORKER = """
import pathlib, sys, time
from latentprep import read_clip
from latentprep.media.measure import measure

for line in sys.stdin:
    job, _, name = line.rstrip().partition(" ")
    before = time.process_time()
    if job == "measure":
        measure(pathlib.Path(name))
    else:
        read_clip(name, width=848, height=480, num_frames=49, fps=24)
    print(time.process_time() - before, flush=True)
"""


def worker(checkout: Path) -> "subprocess.Popen[str]":
    settings = os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-c", _WORKER]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings)


def seconds_of(process: "subprocess.Popen[str]", job: str) -> float:
    assert process.stdin
    assert process.stdout
    print(job, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(checkout: str, *files: str) -> None:
    with ExitStack() as running:
        workers = [running.enter_context(worker(each)) for each in (Path(checkout), Path(__file__).parents[1])]
        for job in (f"{kind} {file}" for file in files for kind in ("decode", "measure")):
            rounds = [[seconds_of(each, job) for each in workers] for _ in range(ROUNDS)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"{job}: {1000 * ours:.1f} ms beside {1000 * theirs:.1f} ms, {ours / theirs:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
