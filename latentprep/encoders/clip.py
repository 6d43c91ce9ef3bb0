"""CLIP's last hidden state but one for a clip's first frame, at the size of its bucket, as in Wan 2.1's pipeline."""

from pathlib import Path

import numpy as np
import torch
from diffusers import WanImageToVideoPipeline
from numpy.typing import NDArray
from PIL import Image
from transformers import CLIPImageProcessorPil, CLIPVisionConfig, CLIPVisionModel

from latentprep.encoders.parts.transformers_models import OneByOne, first_frame_encoder, load_model
from latentprep.encoders.running import Encoder


def clip_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    config = CLIPVisionConfig.from_pretrained(checkpoint / "image_encoder")
    config.num_hidden_layers -= 1  # CLIP's final norm is applied only to its pooled output
    model = load_model(CLIPVisionModel, checkpoint / "image_encoder", dtype, device, config)
    return first_frame_encoder(model, CLIPImageProcessorPil.from_pretrained(checkpoint / "image_processor"))


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(CLIPVisionModel, checkpoint / "image_encoder", dtype, device)
    processor = CLIPImageProcessorPil.from_pretrained(checkpoint / "image_processor")
    pipeline = WanImageToVideoPipeline(None, None, None, None, image_processor=processor, image_encoder=model)

    def embed(frames: NDArray[np.uint8]) -> torch.Tensor:
        hidden: torch.Tensor = pipeline.encode_image(Image.fromarray(frames[0]), device)
        return hidden[0]

    return OneByOne(model, embed)
