"""SigLIP's last hidden state for a clip's first frame, at the size of its bucket, as in the model's pipeline."""

from pathlib import Path

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

from latentprep.encoders.parts.transformers_models import OneByOne, load_model
from latentprep.encoders.running import Encoder


def siglip_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(SiglipVisionModel, checkpoint / "image_encoder", dtype, device, vision_use_head=False)
    # Always Pillow's, so that the output does not depend on whether torchvision is installed.
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor")

    def encode(frames: NDArray[np.uint8]) -> torch.Tensor:
        pixels = processor(Image.fromarray(frames[0]), do_resize=True, return_tensors="pt").pixel_values
        hidden: torch.Tensor = model(pixels.to(device, dtype)).last_hidden_state
        return hidden[0]

    return OneByOne(model, encode)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(SiglipVisionModel, checkpoint / "image_encoder", dtype, device)
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor")

    def embed(frames: NDArray[np.uint8]) -> torch.Tensor:
        image = Image.fromarray(frames[0])
        pipeline = diffusers.HunyuanVideo15ImageToVideoPipeline
        hidden: torch.Tensor = pipeline._get_image_embeds(model, processor, image, device)
        return hidden[0]

    return OneByOne(model, embed)
