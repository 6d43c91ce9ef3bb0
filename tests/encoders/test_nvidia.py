"""A GPU that PyTorch cannot use stops the run. Files stand in for the driver, and patches for what PyTorch sees."""

import errno
from types import SimpleNamespace

import pytest
import torch

from latentprep.encoders import nvidia
from latentprep.encoders.devices import usable_gpus
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError

PASCAL = SimpleNamespace(name="GTX 1080", major=6, minor=1, uuid="a")
ADA = SimpleNamespace(name="RTX 4090", major=8, minor=9, uuid="b")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Call it with what the machine has. It gives the number of GPUs that the VAE may use."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(nvidia, "_DEVICES", tmp_path)
    monkeypatch.setattr(nvidia, "_DRIVER", tmp_path / "version")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])

    def count(driver="535.104.05", files=("nvidiactl", "nvidia3"), cuda="13.0", cards=(), device="auto"):
        (tmp_path / "version").write_text(
            f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Sat Aug 19 2023\n"
        )
        for name in files:
            (tmp_path / name).touch()
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(nvidia, "cards", lambda: list(cards))
        settings = {"name": "n", "source": "a", "output": "b", "device": device}
        return usable_gpus(Dataset.parse(settings, tmp_path).device_of("vae"), "vae")

    return count


@pytest.mark.parametrize(
    ("has", "message"),
    [
        (
            {},
            r"535\.104\.05.*CUDA 13\.0, and so driver 580 or later. Upgrade.*DEVICE=cuda12.*device: cpu",
        ),
        ({"cuda": None}, r"535\.104\.05.*built without CUDA. Use a CUDA build"),
        ({"driver": "580.65.06"}, r"580\.65\.06.*still cannot start it. Check `nvidia-smi`"),
        ({"driver": "580.65.06", "cards": [PASCAL]}, r"CUDA 13\.0 has no kernels for the GTX 1080.*DEVICE=cuda12"),
        ({"files": [], "device": {"vae": "cuda"}}, "asks for a GPU for vae.*finds no GPU"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_with_its_cure(machine, has, message):
    with pytest.raises(SettingsError, match=message):
        machine(**has)


@pytest.mark.parametrize("has", [{"device": "cpu"}, {"device": {"vae": "cpu"}}, {"files": ["nvidiactl"]}])
def test_the_cpu_is_used_by_choice_or_where_only_the_driver_shows(machine, has):
    assert machine(**has) == 0


def test_hiding_every_gpu_is_a_choice(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert machine() == 0


def test_a_gpu_of_another_slurm_job_is_not_ours(machine, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(nvidia, "os", SimpleNamespace(environ={}, open=refuse, close=None, O_RDONLY=0))
    assert machine() == 0


def test_an_old_card_beside_newer_ones_is_left_out(machine):
    future = SimpleNamespace(name="A later card", major=13, minor=0, uuid="c")
    assert machine(cards=[PASCAL, ADA, future]) == 2
