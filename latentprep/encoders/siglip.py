"""SigLIP's last hidden state for a clip's first frame, at the size of its bucket, as in the model's pipeline."""

from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionConfig, SiglipVisionModel

from latentprep.encoders.parts.transformers_models import OneByOne, first_frame_encoder, load_model
from latentprep.encoders.running import Encoder


def siglip_encoder(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    # Always Pillow's, so that the output does not depend on whether torchvision is installed.
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor", do_resize=True)
    return first_frame_encoder(_without_head(checkpoint / "image_encoder", dtype, device), processor)


def _without_head(folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    config = SiglipVisionConfig.from_pretrained(folder)
    config.vision_use_head = False
    return load_model(SiglipVisionModel, folder, dtype, device, config)


def reference(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = _without_head(checkpoint / "image_encoder", dtype, device)
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint / "feature_extractor")

    def embed(frames: NDArray[np.uint8]) -> torch.Tensor:
        image = Image.fromarray(frames[0])
        pipeline = diffusers.HunyuanVideo15ImageToVideoPipeline
        hidden: torch.Tensor = pipeline._get_image_embeds(model, processor, image, device)
        return hidden[0]

    return OneByOne(model, embed)
