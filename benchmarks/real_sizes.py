"""Each recipe's models at their real width and depth, by subfolder. Make them on the meta device."""

from collections.abc import Callable
from typing import Any

import diffusers
import transformers

from benchmarks import checkpoints
from latentprep.encoders.ltx_2.text import connectors_class


def _qwen_vl() -> Any:
    return transformers.Qwen2_5_VLTextModel(checkpoints.qwen_config(vocabulary=152_064, blocks=28))


def _umt5() -> Any:
    return transformers.UMT5EncoderModel(checkpoints.umt5_config(vocabulary=256_384, blocks=24))


def _blocks(count: int, width: int, inner: int, heads: int) -> dict[str, int]:
    return {"num_hidden_layers": count, "hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}


def _hunyuan_video() -> dict[str, Any]:
    byt5 = transformers.T5Config(
        vocab_size=1510, d_model=1472, d_ff=3584, num_heads=6, num_layers=12, feed_forward_proj="gated-gelu"
    )
    siglip = transformers.SiglipVisionConfig(**_blocks(27, 1152, 4304, 16), image_size=384, patch_size=14)
    return {
        "vae": diffusers.AutoencoderKLHunyuanVideo15(),
        "text_encoder": _qwen_vl(),
        "text_encoder_2": transformers.T5EncoderModel(byt5),
        "image_encoder": transformers.SiglipVisionModel(siglip),
        "feature_extractor": transformers.SiglipImageProcessorPil(size={"height": 384, "width": 384}),
    }


def _wan() -> dict[str, Any]:
    clip = transformers.CLIPVisionConfig(**_blocks(32, 1280, 5120, 16), image_size=224, patch_size=14)
    return {
        "vae": diffusers.AutoencoderKLWan(),
        "text_encoder": _umt5(),
        "image_encoder": transformers.CLIPVisionModel(clip),
        "image_processor": transformers.CLIPImageProcessorPil(),
    }


def _wan_5b() -> dict[str, Any]:
    folding = {"patch_size": 2, "in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16}
    return {"vae": diffusers.AutoencoderKLWan(160, 256, z_dim=48, is_residual=True, **folding)}


def _ltx() -> dict[str, Any]:
    """With 2.3's connectors, which are the larger."""
    gemma = transformers.Gemma3TextConfig(**_blocks(48, 3840, 15360, 16), num_key_value_heads=8, sliding_window=1024)
    return {
        "vae": diffusers.AutoencoderKLLTX2Video(),
        "audio_vae": diffusers.AutoencoderKLLTX2Audio(),
        "text_encoder": transformers.Gemma3TextModel(gemma),
        "connectors": connectors_class()(per_modality_projections=True, proj_bias=True),
    }


def _qwen_image() -> dict[str, Any]:
    return {"vae": diffusers.AutoencoderKLQwenImage(), "text_encoder": _qwen_vl()}


def _z_image() -> dict[str, Any]:
    qwen = transformers.Qwen3Config(**_blocks(36, 2560, 9728, 32), num_key_value_heads=8)
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        latent_channels=16,
    )
    return {"vae": vae, "text_encoder": transformers.Qwen3Model(qwen)}


MODELS: dict[str, Callable[[], dict[str, Any]]] = {
    "hunyuan-video-1.5-i2v": _hunyuan_video,
    "wan-2.1-i2v": _wan,
    "wan-2.2-ti2v-5b": _wan_5b,
    "ltx-2": _ltx,
    "qwen-image": _qwen_image,
    "z-image": _z_image,
}
