"""Turn clips and captions into versioned datasets of VAE latents and text embeddings.

The names in `__all__` are the whole public Python surface. Each is imported on first use, so that a DAG parser or a
training job pays only for what it calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentprep.schema.errors import LatentprepError

if TYPE_CHECKING:
    from latentprep.encoders.quotes import glyph_text
    from latentprep.executors.from_python import plan, run
    from latentprep.formats.hunyuan_image_3.batch import Batch
    from latentprep.media.decode import read_clip
    from latentprep.training.collator import collate
    from latentprep.training.dataset import open_dataset
    from latentprep.training.loader import dataloader

__all__ = [
    "Batch",
    "LatentprepError",
    "collate",
    "dataloader",
    "glyph_text",
    "open_dataset",
    "plan",
    "read_clip",
    "run",
]

_MODULES = {
    "Batch": "latentprep.formats.hunyuan_image_3.batch",
    "collate": "latentprep.training.collator",
    "dataloader": "latentprep.training.loader",
    "glyph_text": "latentprep.encoders.quotes",
    "open_dataset": "latentprep.training.dataset",
    "plan": "latentprep.executors.from_python",
    "read_clip": "latentprep.media.decode",
    "run": "latentprep.executors.from_python",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("latentprep")
    if name not in _MODULES:
        raise AttributeError(f"module 'latentprep' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    """Lets a notebook complete the names that have not been imported yet."""
    return [*__all__, "__version__"]
