"""SigLIP2's input. The model runs the ViT itself, so only the patches are stored, and as bytes."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from latentprep.recipes.hunyuan_image_3.schema import CELL
from latentprep.recipes.spec import Encoder


def patch_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    return lambda images: enumerate(map(_patches, images))


def _patches(frames: NDArray[np.uint8]) -> torch.Tensor:
    """[1, H, W, 3] -> [H / 16, W / 16, 768]. Within a patch: row, column, channel."""
    rows = frames.shape[1] // CELL
    return torch.from_numpy(frames).reshape(rows, CELL, -1, CELL, 3).transpose(1, 2).flatten(2)
