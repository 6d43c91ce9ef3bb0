"""Exporting, and reading an export back as a person or a trainer would."""

import json
from collections import defaultdict

import safetensors.torch
import torch

from latentprep.export.updating import export as export_from
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from tests.support.project import tensor_of


def export(project, dest, to="musubi-tuner", version=None):
    return export_from(project.store, str(dest), to, version, open_backend, Progress())


def files_by_row(dest):
    """In falling order of name, which for musubi-tuner is the text and then the latents."""
    files = defaultdict(list)
    for line in map(json.loads, (dest / "latentprep-index.jsonl").read_text().splitlines()):
        files[line["id"]].append(dest / line["file"])
    return {name: sorted(paths, reverse=True) for name, paths in files.items()}


def visible(dest):
    return {path for path in dest.rglob("*") if path.is_file() and ".latentprep" not in path.parts}


def contents(dest):
    """Without the place itself, which the configs name."""
    return {str(path.relative_to(dest)): path.read_bytes().replace(bytes(dest), b"DEST") for path in visible(dest)}


def stamps(dest):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in visible(dest)}


def normalised(row, checkpoint, column="vae_latent"):
    """By the model's own formula, with the numbers in the checkpoint's files."""
    raw, folder = tensor_of(row, column).float(), checkpoint / ("vae" if column == "vae_latent" else "audio_vae")
    config = json.loads((folder / "config.json").read_text())
    if config.get("shift_factor"):
        return (raw - config["shift_factor"]) * config["scaling_factor"]
    numbers = config if config.get("latents_mean") else safetensors.torch.load_file(next(folder.glob("*.safetensors")))
    shape = (-1, 1, 1, 1) if column == "vae_latent" else (len(raw), 1, -1)
    mean, std = (torch.as_tensor(numbers[name]).view(shape) for name in ("latents_mean", "latents_std"))
    assert not torch.allclose((raw - mean) / std, raw, atol=0.05), "this checkpoint could not show a wrong scale"
    return (raw - mean) / std


def wan_condition(row):
    latent = tensor_of(row, "first_frame_latent")
    _, frames, height, width = latent.shape
    return torch.cat(
        [torch.cat([torch.ones(4, 1, height, width), torch.zeros(4, frames - 1, height, width)], 1), latent]
    )
