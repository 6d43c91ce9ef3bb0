"""A small checkpoint with random weights, under the real file names and key prefixes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from latentprep.encoders.files import Config, mark_as_stand_in
from latentprep.encoders.hunyuan_image_3.files import CONFIG, GENERATION, INDEX, PRESETS, PROMPTS, TOKENIZER, VAE_PREFIX
from latentprep.encoders.hunyuan_image_3.vae import TIME_FACTORS

SPECIAL_TOKENS = [
    *("<|endoftext|>", "<|startoftext|>", "<pad>", "<boi>", "<eoi>", "<img>", "<cfg>", "<timestep>", "<guidance>"),
    *("<timestep_r>", "<joint_img_sep>", "<think>", "</think>", "<recaption>", "</recaption>", "<answer>", "</answer>"),
    *(f"<img_size_{size}>" for size in (256, 512, 1024)),
    *(f"<img_ratio_{number}>" for number in range(37)),
]
VAE = {
    "block_out_channels": [32, 64, 64, 128, 128],
    "layers_per_block": 1,
    "latent_channels": 8,
    "ffactor_spatial": 16,
    "ffactor_temporal": 4,
    "downsample_match_channel": True,
    "scaling_factor": 0.562679178327931,
}
# One weight stands for each of the parts that latentprep never reads.
_UNREAD = {
    "model.wte.weight": (256 + len(SPECIAL_TOKENS), 16),
    "lm_head.weight": (256 + len(SPECIAL_TOKENS), 16),
    "vae.decoder.conv_in.weight": (128, 8, 3, 3, 3),
    "vision_model.embeddings.patch_embedding.weight": (32, 768),
    "vision_aligner.layers.0.weight": (16, 32),
}


def write(folder: Path, seed: int, vae: Config = VAE) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    generator, weight_map = torch.Generator().manual_seed(seed), dict[str, str]()
    for number, shapes in enumerate([_UNREAD, dict(_vae_shapes(vae))], start=1):
        shard = f"model-{number:04}-of-0002.safetensors"
        save_file({key: _random(key, shape, generator) for key, shape in shapes.items()}, folder / shard)
        weight_map |= dict.fromkeys(shapes, shard)
    config = {
        "model_type": "hunyuan_image_3_moe",
        "image_base_size": 256,
        "attention_head_dim": 128,
        "rope_theta": 10000.0,
        "cond_image_type": "vae_vit",
        "cond_token_attn_type": "joint_full",
        "vae": vae,
        "vit_processor": {"max_num_patches": 64, "patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    }
    generation = {"sequence_template": "instruct", "drop_think": False, "max_length": 22800}
    for name, content in {CONFIG: config, GENERATION: generation, INDEX: {"weight_map": weight_map}}.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    (folder / PROMPTS).write_text(
        "".join(f'{name} = """\nA stand-in for {key}.\n"""\n' for key, name in PRESETS.items())
    )
    _byte_tokenizer().save(str(folder / TOKENIZER))
    mark_as_stand_in(folder)


def _random(key: str, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    noise = torch.randn(shape, generator=generator)
    scaled: torch.Tensor = noise / noise[0].numel() ** 0.5 if noise.ndim > 1 else noise / 10 + key.endswith("weight")
    return scaled


def _vae_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    widths, last = config["block_out_channels"], config["block_out_channels"][-1]
    layers = {"conv_in": (widths[0], 3, 3, 3, 3), "norm_out": (last,), "mid.attn_1.norm": (last,)}
    layers |= {f"mid.attn_1.{part}": (last, last, 1, 1, 1) for part in ("q", "k", "v", "proj_out")}
    layers["conv_out"] = (2 * config["latent_channels"], last, 3, 3, 3)
    blocks = {"mid.block_1": last, "mid.block_2": last}
    for level, width in enumerate(widths):
        blocks |= {f"down.{level}.block.{block}": width for block in range(config["layers_per_block"])}
    for level, frames in enumerate(TIME_FACTORS):
        layers[f"down.{level}.downsample.conv"] = (widths[level + 1] // (4 * frames), widths[level], 3, 3, 3)
    for name, width in blocks.items():
        for n in (1, 2):
            layers |= {f"{name}.norm{n}": (width,), f"{name}.conv{n}": (width, width, 3, 3, 3)}
    for name, shape in layers.items():
        yield from [(f"{VAE_PREFIX}{name}.weight", shape), (f"{VAE_PREFIX}{name}.bias", shape[:1])]


def _byte_tokenizer() -> Any:
    """Each byte's id is its value. Byte-level BPE spells the unprintable ones, in order, from U+0100 on."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    substitutes = (letter for letter in alphabet if ord(letter) > 255)
    vocabulary = {chr(byte) if chr(byte) in alphabet else next(substitutes): byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer
