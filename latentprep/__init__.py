"""Turn clips and captions into versioned datasets of VAE latents and text embeddings.

The names in `__all__` are the whole public Python surface. Each is imported on first use, so that a DAG parser or a
training job pays only for what it calls.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentprep.schema.errors import LatentprepError

if TYPE_CHECKING:
    from latentprep.encoders.quotes import glyph_text
    from latentprep.formats.hunyuan_image_3.batch import Batch
    from latentprep.media.decode import read_clip
    from latentprep.training.collator import collate
    from latentprep.training.dataset import open_dataset
    from latentprep.training.loader import dataloader

__all__ = ["Batch", "LatentprepError", "collate", "dataloader", "glyph_text", "open_dataset", "read_clip"]

_MODULES = {
    "Batch": "latentprep.formats.hunyuan_image_3.batch",
    "collate": "latentprep.training.collator",
    "dataloader": "latentprep.training.loader",
    "glyph_text": "latentprep.encoders.quotes",
    "open_dataset": "latentprep.training.dataset",
    "read_clip": "latentprep.media.decode",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'latentprep' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
