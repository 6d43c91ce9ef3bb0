"""Sharing out a host's GPUs. Two pretend ones, which compute on the CPU, stand in for them."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from latentprep.encoders import devices
from latentprep.pipeline import work
from latentprep.store.runs import MAX_BATCHES, cut
from tests.support.project import ROOT, assert_same_rows

# Loaded by each worker, which notes the GPU that it has claimed, and waits until the other has one too.
TWO_GPUS = """
import os, pathlib, time, torch
from latentprep.encoders import devices
from tests.support import quick_models
quick_models.install()
pretend = {"GPU-a": torch.device("cpu"), "GPU-b": torch.device("cpu")}
devices.visible = lambda: pretend
def set_device(device):
    claims = pathlib.Path(__file__).with_name("claims")
    with claims.open("a") as file:
        print(next(name for name in pretend if pretend[name] is device), os.getpid(), file=file)
    deadline = time.monotonic() + 60
    while len(claims.read_text().splitlines()) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
torch.cuda.set_device = set_device
"""


@pytest.fixture(autouse=True)
def locks(tmp_path, monkeypatch):
    monkeypatch.setenv(devices.LOCKS_VARIABLE, str(tmp_path / "locks"))


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(
        devices, "visible", lambda: {"GPU-a": torch.device("cuda", 0), "GPU-b": torch.device("cuda", 1)}
    )
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)


def test_each_claim_gets_its_own_gpu_and_a_third_waits_for_the_first_that_is_freed(two_gpus):
    waiting = threading.Event()

    def third():
        with devices.claim(waiting.set) as device:
            return device.index

    with ThreadPoolExecutor(1) as pool, devices.claim(pytest.fail) as first:
        with devices.claim(pytest.fail) as second:
            later = pool.submit(third)
            assert waiting.wait(30)
        assert (first.index, second.index, later.result(30)) == (0, 1, 1)


def test_a_process_that_is_killed_frees_its_gpu(two_gpus, tmp_path):
    (tmp_path / "locks").mkdir()
    code = "import sys, pathlib, latentprep.encoders.devices as g\n"
    code += "with g._try_lock(pathlib.Path(sys.argv[1])): input('held')"
    command = [sys.executable, "-c", code, tmp_path / "locks/GPU-a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.read(4) == b"held"
        with devices.claim(pytest.fail) as device:
            assert device.index == 1
        holder.kill()
    with devices.claim(pytest.fail) as device:
        assert device.index == 0


def test_run_gives_each_gpu_a_process_and_the_same_rows(project, tmp_path, monkeypatch):
    project.add_three().run()
    project.set(video={"sizes": ["32x32"], "frames": [5]})
    on_one = project.copy()
    on_one.run()
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(f"import sys\nif 'encode-batch' in sys.orig_argv: exec({TWO_GPUS!r})")
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{ROOT}")
    monkeypatch.setattr(devices, "visible", lambda: dict.fromkeys(["GPU-a", "GPU-b"]))
    result = project.cli("run", project.file, "--json")
    assert json.loads(result.stdout)["encoded"] == {"vae": 3, "qwen": 0, "byt5": 0}, result.stderr
    names, processes = zip(*map(str.split, (site / "claims").read_text().splitlines()), strict=True)
    assert (sorted(names), len(set(processes)), "3/3" in result.stderr) == (["GPU-a", "GPU-b"], 2, True)
    assert_same_rows(project.rows(), on_one.rows())


@pytest.mark.real_models
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_is_claimed_used_and_left_empty(project):
    before = torch.cuda.memory_allocated()
    project.add_three().set(runner={"gpus": 1}).run()
    assert torch.cuda.memory_allocated() - before < 100_000_000  # cuBLAS keeps a workspace
    assert len(list((project.folder / "locks").iterdir())) == 1


def test_a_million_clips_fit_airflows_map_in_batches_of_similar_cost():
    sizes = [848 * 480 * frames for frames in (121, 49, 49, 81)] * 250_000
    costs = [sum(batch) for batch in cut(sizes, int, sum(sizes), work._PIXELS_PER_BATCH)]
    assert len(costs) == MAX_BATCHES <= 1024
    assert max(costs) < 1.01 * min(costs)
