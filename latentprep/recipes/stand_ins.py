"""Writing random models in diffusers' layout."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.utils import logging

from latentprep.recipes.files import mark_as_stand_in


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def randomise_vectors(model: Any) -> None:
    """Norm gains start as ones and biases as zeros, which would hide an encoder that forgot them."""
    for parameter in model.parameters():
        if parameter.squeeze().ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)


def save_pipeline(folder: Path, pipeline: str, parts: Mapping[str, Any]) -> None:
    """Adds these to the parts that the folder has."""
    logging.disable_progress_bar()
    index_file = folder / "model_index.json"
    index = json.loads(index_file.read_bytes()) if index_file.exists() else {}
    for name, part in parts.items():
        if isinstance(part, torch.nn.Module):
            randomise_vectors(part)
            (folder / name).mkdir(parents=True, exist_ok=True)
            mark_as_stand_in(folder / name)
        part.save_pretrained(folder / name)
        index[name] = [type(part).__module__.partition(".")[0], type(part).__name__]
    index_file.write_text(json.dumps(index | {"_class_name": pipeline}, indent=2))
