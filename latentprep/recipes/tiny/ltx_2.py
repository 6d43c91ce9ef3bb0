"""Random models in LTX-2's layout."""

import string
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLLTX2Audio, AutoencoderKLLTX2Video
from transformers import Gemma3Config, Gemma3ForConditionalGeneration, GemmaTokenizer

from latentprep.encoders.ltx_2.text import connectors_class
from latentprep.recipes.tiny.pipelines import LANGUAGE_MODEL, save_pipeline, seeded, statistics


def write(folder: Path, seed: int, per_modality: bool = False) -> None:
    """The connectors are like 2.0's, or with `per_modality` like those of 2.3 and later."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters, *string.punctuation]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer = GemmaTokenizer({piece: number for number, piece in enumerate(pieces)}, [], add_bos_token=True)
    with seeded(seed):
        vaes = {"vae": _video_vae(), "audio_vae": _audio_vae()}
        for vae in vaes.values():
            for name, values in statistics(len(vae.latents_mean), seed).items():
                getattr(vae, name).copy_(torch.tensor(values))
        texts = {"text_encoder": _gemma(len(pieces)), "tokenizer": tokenizer, "connectors": _connectors(per_modality)}
        save_pipeline(folder, "LTX2Pipeline", vaes | texts)


def _video_vae() -> Any:
    return AutoencoderKLLTX2Video(
        latent_channels=16,
        block_out_channels=(16, 32, 64, 64),
        decoder_block_out_channels=(16, 32, 64),
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 4,
        spatial_compression_ratio=32,
        temporal_compression_ratio=8,
        decoder_spatial_padding_mode="zeros",  # a trial's latent may be too small to reflect
    )


def _audio_vae() -> Any:
    """diffusers keeps a mean for each of `base_channels`, which must so be the latent's channels times its 16 bins."""
    return AutoencoderKLLTX2Audio(base_channels=32, latent_channels=2, ch_mult=(1, 1, 2), num_res_blocks=1)


def _gemma(vocabulary: int) -> Any:
    """As in the real one, most blocks see only the latest tokens."""
    layers = {"layer_types": ["sliding_attention"] * 3 + ["full_attention"], "sliding_window": 32}
    text = LANGUAGE_MODEL | layers | {"vocab_size": vocabulary, "head_dim": 16, "query_pre_attn_scalar": 16}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 28, "patch_size": 14}
    return Gemma3ForConditionalGeneration(Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4))


def _connectors(per_modality: bool) -> Any:
    width, states = LANGUAGE_MODEL["hidden_size"], LANGUAGE_MODEL["num_hidden_layers"] + 1
    video, audio = (48, 24) if per_modality else (width, width)
    options = {"per_modality_projections": per_modality, "proj_bias": per_modality}
    sizes = {"caption_channels": width, "text_proj_in_factor": states}
    for modality, size in {"video": video, "audio": audio}.items():
        sizes |= {f"{modality}_hidden_dim": size, f"{modality}_connector_attention_head_dim": size // 2}
        sizes |= {f"{modality}_connector_num_attention_heads": 2, f"{modality}_connector_num_layers": 1}
    return connectors_class()(**sizes, **options)
