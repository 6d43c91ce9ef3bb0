"""Random models in the layouts of Wan's checkpoints. With one seed, those that share an encoder get the same one."""

import string
from pathlib import Path
from typing import Any

from diffusers import AutoencoderKLWan
from transformers import (
    CLIPImageProcessorPil,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
    T5Tokenizer,
    UMT5Config,
    UMT5EncoderModel,
)

from latentprep.recipes.tiny.pipelines import save_pipeline, seeded, statistics


def text_to_video(folder: Path, seed: int) -> None:
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *string.punctuation, *"é猫"]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    config = UMT5Config(vocab_size=len(pieces), d_model=48, d_ff=96, d_kv=8, num_heads=4, num_layers=2)
    with seeded(seed):
        parts = {"vae": _vae(16, seed), "text_encoder": UMT5EncoderModel(config), "tokenizer": tokenizer}
        save_pipeline(folder, "WanPipeline", parts)


def five_b(folder: Path, seed: int) -> None:
    text_to_video(folder, seed)
    folding = {"patch_size": 2, "in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16}
    with seeded(seed):
        save_pipeline(folder, "WanPipeline", {"vae": _vae(48, seed, is_residual=True, **folding)})


def with_clip(folder: Path, seed: int) -> None:
    text_to_video(folder, seed)
    config = CLIPVisionConfig(
        hidden_size=32, intermediate_size=64, num_hidden_layers=3, num_attention_heads=2, image_size=28, patch_size=14
    )
    config.projection_dim = 16
    processor = CLIPImageProcessorPil(size={"height": 28, "width": 28}, do_center_crop=False)
    with seeded(seed):
        parts = {"image_encoder": CLIPVisionModelWithProjection(config), "image_processor": processor}
        save_pipeline(folder, "WanImageToVideoPipeline", parts)


def _vae(channels: int, seed: int, **config: Any) -> Any:
    return AutoencoderKLWan(base_dim=8, num_res_blocks=1, z_dim=channels, **statistics(channels, seed), **config)
