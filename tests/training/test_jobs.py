"""The loader in real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from latentprep.store.locations import open_backend


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_needs_no_airflow_or_encoder_library(published):
    absent = ["airflow", "diffusers", "transformers", "av", "PIL", "huggingface_hub", "psutil"]
    code = f"""
import sys; sys.modules.update(dict.fromkeys({absent}))
import latentprep
print(len(list(latentprep.dataloader(sys.argv[1], empty_caption=True, cfg_rate=0.5))))
"""
    assert python("-c", code, published.store.url) == "24\n"


@pytest.mark.services
def test_two_ranks_on_minio_are_killed_and_together_see_every_sample_once(published, new_bucket, tmp_path):
    store = open_backend(f"{new_bucket('minio')}/out")
    for entry in published.store.list():
        store.write(entry.key, published.store.read(entry.key))

    def start(rank, workers, stall_after):
        arguments = [Path(__file__).with_name("rank.py"), store.url, tmp_path, rank, workers, stall_after]
        options = {
            "stdout": subprocess.PIPE,
            "start_new_session": True,
            "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        }
        return subprocess.Popen([sys.executable, *map(str, arguments)], **options)

    first = [start(rank, 2, 1) for rank in range(2)]
    try:
        assert all(b"stalled\n" in iter(process.stdout) for process in first)
    finally:
        for process in first:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    assert [process.wait(200) for process in [start(rank, 1, 0) for rank in range(2)]] == [0, 0]

    journals = [(tmp_path / f"{rank}.jsonl").read_text().splitlines() for rank in range(2)]
    assert [len(journal) for journal in journals] == [4, 4]
    seen = [name for journal in journals for line in journal for name in json.loads(line)["ids"]]
    assert sorted(seen) == sorted(published.rows())
