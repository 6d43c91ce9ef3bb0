"""The loader in real processes."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from latentprep import dataloader
from latentprep.store.locations import open_backend
from tests.support.scripts import python_in_this_process

ROOT = Path(__file__).parents[2]


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_learns_and_carries_on_from_its_checkpoint(published, tmp_path, capsys):
    output = published.store.url
    quoted = [batch["text_attention_mask_2"].any(1) for batch in dataloader(output, batch_size=2, leftovers="pad")]
    assert {0, 1} <= {int(rows.sum()) for rows in quoted}  # its first epoch has batches with none, and mixed ones
    command = [ROOT / "examples/train.py", output, "--checkpoint", tmp_path / "model.safetensors", "--epochs"]
    for epochs in (19, 20):
        python_in_this_process([sys.executable, *command, epochs])
    lines = re.findall(r"epoch (\d+): loss ([\d.]+)", capsys.readouterr().out)
    assert [int(epoch) for epoch, _ in lines] == list(range(20))
    # The noise has variance 1, so only a model that reads its input gets below that.
    assert min(float(loss) for _, loss in lines[-5:]) < 0.95 < 1.5 < float(lines[0][1])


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
