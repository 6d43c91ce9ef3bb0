"""diffusers' own code as an encoder."""

from pathlib import Path

import numpy as np
import torch
from diffusers import HunyuanVideo15ImageToVideoPipeline
from numpy.typing import NDArray
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

from latentprep.recipes.spec import Encoder
from latentprep.recipes.transformers_models import OneByOne, load_model


def siglip(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(SiglipVisionModel, checkpoint / "image_encoder", dtype, device)
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor")

    def embed(frames: NDArray[np.uint8]) -> torch.Tensor:
        image = Image.fromarray(frames[0])
        hidden: torch.Tensor = HunyuanVideo15ImageToVideoPipeline._get_image_embeds(model, processor, image, device)
        return hidden[0]

    return OneByOne(model, embed)
