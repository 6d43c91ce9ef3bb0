"""diffusers' own code as encoders."""

from functools import partial
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, WanPipeline
from transformers import UMT5EncoderModel

from latentprep.recipes import diffusers_vae
from latentprep.recipes.spec import Encoder
from latentprep.recipes.transformers_models import each_text, load_model
from latentprep.recipes.wan_21 import MAX_TOKENS
from latentprep.recipes.wan_21.umt5 import umt5_tokenizer

vae = partial(diffusers_vae.Vae, AutoencoderKLWan)
decoder = partial(diffusers_vae.decoder, AutoencoderKLWan)


def umt5(checkpoint: Path, dtype: torch.dtype, device: torch.device) -> Encoder:
    model = load_model(UMT5EncoderModel, checkpoint / "text_encoder", dtype, device)
    pipeline = WanPipeline(umt5_tokenizer(checkpoint), model, vae=None, scheduler=None)

    def embed(caption: str) -> tuple[torch.Tensor, torch.Tensor]:
        padded = pipeline._get_t5_prompt_embeds(caption, max_sequence_length=MAX_TOKENS, device=device)
        return padded, padded.any(dim=2)  # it pads with zeros, and gives no mask

    return each_text(model, embed)
