"""Checkpoints whose models have the real width, and weights that are random or zeros."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import diffusers
import torch
import transformers

from latentprep.encoders.ltx_2.text import connectors_class
from latentprep.recipes import RECIPES
from latentprep.recipes.tiny import hunyuan_image_3 as tiny_image
from latentprep.schema.tensors import DTYPES

_IMAGE_VAE = {"block_out_channels": [128, 256, 512, 1024, 1024], "layers_per_block": 2, "latent_channels": 32}
_CUT_VOCABULARY = 2048  # enough for the tiny tokenizers


def _sizes(cut: int | None, blocks: int, width: int, inner: int, heads: int, words: int = 0) -> dict[str, Any]:
    """`cut` is how many blocks a transformer gets in place of its real number. Its vocabulary is then small too."""
    sizes = {"num_hidden_layers": cut or blocks, "hidden_size": width, "intermediate_size": inner}
    return sizes | {"num_attention_heads": heads} | ({"vocab_size": _CUT_VOCABULARY if cut else words} if words else {})


def _qwen_vl(cut: int | None) -> Any:
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    options = {"num_key_value_heads": 4, "rope_parameters": rope, "bos_token_id": None, "eos_token_id": None}
    config = transformers.Qwen2_5_VLTextConfig(**_sizes(cut, 28, 3584, 18944, 28, 152_064), **options)
    return transformers.Qwen2_5_VLTextModel(config)


def _hunyuan_video(cut: int | None) -> dict[str, Any]:
    byt5 = transformers.T5Config(
        vocab_size=1510, d_model=1472, d_ff=3584, num_heads=6, num_layers=cut or 12, feed_forward_proj="gated-gelu"
    )
    siglip = transformers.SiglipVisionConfig(**_sizes(cut, 27, 1152, 4304, 16), image_size=384, patch_size=14)
    return {
        "vae": diffusers.AutoencoderKLHunyuanVideo15(),
        "text_encoder": _qwen_vl(cut),
        "text_encoder_2": transformers.T5EncoderModel(byt5),
        "image_encoder": transformers.SiglipVisionModel(siglip),
        "feature_extractor": transformers.SiglipImageProcessorPil(size={"height": 384, "width": 384}),
    }


def _wan(cut: int | None) -> dict[str, Any]:
    umt5 = transformers.UMT5Config(
        vocab_size=_CUT_VOCABULARY if cut else 256_384, d_model=4096, d_ff=10240, num_heads=64, num_layers=cut or 24
    )
    clip = transformers.CLIPVisionConfig(**_sizes(cut, 32, 1280, 5120, 16), image_size=224, patch_size=14)
    return {
        "vae": diffusers.AutoencoderKLWan(),
        "text_encoder": transformers.UMT5EncoderModel(umt5),
        "image_encoder": transformers.CLIPVisionModel(clip),
        "image_processor": transformers.CLIPImageProcessorPil(),
    }


def _wan_5b(cut: int | None) -> dict[str, Any]:
    folding = {"patch_size": 2, "in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16}
    return {"vae": diffusers.AutoencoderKLWan(160, 256, z_dim=48, is_residual=True, **folding)}


def _ltx(cut: int | None) -> dict[str, Any]:
    """With 2.3's projections, which are the larger."""
    gemma = transformers.Gemma3TextConfig(
        **_sizes(cut, 48, 3840, 15360, 16, 262_208), num_key_value_heads=8, sliding_window=1024
    )
    projections = {"per_modality_projections": True, "proj_bias": True, "text_proj_in_factor": (cut or 48) + 1}
    unused = {"video_connector_num_layers": 0, "audio_connector_num_layers": 0} if cut else {}
    return {
        "vae": diffusers.AutoencoderKLLTX2Video(),
        "audio_vae": diffusers.AutoencoderKLLTX2Audio(),
        "text_encoder": transformers.Gemma3TextModel(gemma),
        "connectors": connectors_class()(**projections, **unused),
    }


def _qwen_image(cut: int | None) -> dict[str, Any]:
    return {"vae": diffusers.AutoencoderKLQwenImage(), "text_encoder": _qwen_vl(cut)}


def _z_image(cut: int | None) -> dict[str, Any]:
    qwen = transformers.Qwen3Config(**_sizes(cut, 36, 2560, 9728, 32, 151_936), num_key_value_heads=8)
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
        latent_channels=16,
    )
    return {"vae": vae, "text_encoder": transformers.Qwen3Model(qwen)}


# Each gives a recipe's models by subfolder. Call it on the meta device.
MODELS: dict[str, Callable[[int | None], dict[str, Any]]] = {
    "hunyuan-video-1.5-i2v": _hunyuan_video,
    "wan-2.1-i2v": _wan,
    "wan-2.2-ti2v-5b": _wan_5b,
    "ltx-2": _ltx,
    "qwen-image": _qwen_image,
    "z-image": _z_image,
}
# Frames, height and width of each recipe's default input.
SHAPES = {
    "hunyuan-video-1.5-i2v": (121, 480, 848),
    "wan-2.1-i2v": (81, 480, 832),
    "wan-2.2-ti2v-5b": (121, 704, 1280),
    "ltx-2": (121, 512, 768),
    "qwen-image": (1, 1024, 1024),
    "z-image": (1, 1024, 1024),
    "hunyuan-image-3": (1, 1024, 1024),
}


def write(recipe: str, folder: Path, random: tuple[str, ...] = (), cut: int | None = None) -> Path:
    """Keeps the tiny checkpoint's tokenizers. Only the subfolders in `random` get weights other than zeros."""
    if recipe == "hunyuan-image-3":
        tiny_image.write(folder, 0, tiny_image.VAE | _IMAGE_VAE)
        return folder
    resolve_name(RECIPES[recipe].tiny_checkpoint)(folder, 0)
    with torch.device("meta"):
        models = MODELS[recipe](cut)
    dtypes = {name: DTYPES[spec.precision] for spec in RECIPES[recipe].encoders for name in spec.files.folders}
    for name, model in models.items():
        if isinstance(model, torch.nn.Module):
            _save(model, dtypes[name], folder / name, name in random)
        else:
            model.save_pretrained(folder / name)
    return folder


def _save(model: Any, dtype: torch.dtype, folder: Path, is_random: bool) -> None:
    """Replaces the folder's model. Zeros are a hole in the file, which takes no time and no disk."""
    header, end = {}, 0
    code = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}[dtype]
    statistics = [(name, buffer) for name, buffer in model.named_buffers() if name.startswith("latents_")]
    for name, weight in [*model.named_parameters(), *statistics]:
        start, end = end, end + weight.numel() * dtype.itemsize
        header[name] = {"dtype": code, "shape": weight.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text = text.ljust(8 * math.ceil(len(text) / 8))
    (path,) = folder.glob("*.safetensors")
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate((first := file.tell()) + end)
        torch.manual_seed(0)
        for name, entry in header.items():
            if is_random and not name.startswith("decoder."):
                file.seek(first + entry["data_offsets"][0])
                file.write(_random(name, entry["shape"]).to(dtype).flatten().view(torch.uint8).numpy())
    if isinstance(model, transformers.PreTrainedModel):
        model.config.save_pretrained(folder)
    else:
        model.save_config(folder)


def _random(name: str, shape: torch.Size) -> torch.Tensor:
    """Gains are near one, and a matrix shrinks its input a little, as with PyTorch's own initial weights."""
    noise = torch.empty(shape).uniform_(-1, 1)
    if name.endswith("bias"):
        return noise / 10
    return 1 + noise / 10 if noise.squeeze().ndim <= 1 else noise / noise[0].numel() ** 0.5
