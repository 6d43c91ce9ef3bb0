"""SigLIP's last hidden state for a clip's first frame, at the size of its bucket, as in the model's pipeline."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

from latentprep.recipes.precision import without_tf32
from latentprep.recipes.transformers_models import load_model


class SiglipEncoder:
    def __init__(self, checkpoint: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.model = load_model(SiglipVisionModel, checkpoint / "image_encoder", dtype, device, vision_use_head=False)
        # Always Pillow's, so that the output does not depend on whether torchvision is installed.
        self.processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor")

    def __call__(self, clips: Sequence[NDArray[np.uint8]]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(map(self._encode, clips))

    @torch.inference_mode()
    def _encode(self, frames: NDArray[np.uint8]) -> torch.Tensor:
        pixels = self.processor(Image.fromarray(frames[0]), do_resize=True, return_tensors="pt").pixel_values
        with without_tf32():
            hidden: torch.Tensor = self.model(pixels.to(self.model.device, self.model.dtype)).last_hidden_state
        return hidden[0].cpu()
