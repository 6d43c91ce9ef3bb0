"""Random models of the real width, in the real layout."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLHunyuanVideo15
from transformers import Qwen2_5_VLTextConfig, Qwen2_5_VLTextModel, UMT5Config

from benchmarks.measuring import DEVICE
from latentprep.recipes.tiny import pipelines
from latentprep.recipes.tiny.pipelines import randomise_vectors


def write(folder: Path, qwen_blocks: int, captions: list[str]) -> None:
    """ByT5 stays tiny. The tokenizer knows the captions' words, as the real one knows nearly all of them."""
    pipelines.hunyuan_video(folder, 0)
    torch.manual_seed(0)
    with DEVICE:
        vae = AutoencoderKLHunyuanVideo15()
        randomise_vectors(vae)
        vae.save_pretrained(folder / "vae")
        del vae
        tokenizer = pipelines.qwen_tokenizer(captions)
        tokenizer.save_pretrained(folder / "tokenizer")
        config = qwen_config(len(tokenizer), qwen_blocks)
        Qwen2_5_VLTextModel._from_config(config, dtype=torch.bfloat16).save_pretrained(folder / "text_encoder")


def qwen_config(vocabulary: int, blocks: int) -> Qwen2_5_VLTextConfig:
    return Qwen2_5_VLTextConfig(
        vocab_size=vocabulary,
        hidden_size=3584,
        intermediate_size=18944,
        num_hidden_layers=blocks,
        num_attention_heads=28,
        num_key_value_heads=4,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
        bos_token_id=None,
        eos_token_id=None,
    )


def umt5_config(vocabulary: int, blocks: int) -> UMT5Config:
    return UMT5Config(vocab_size=vocabulary, d_model=4096, d_ff=10240, d_kv=64, num_heads=64, num_layers=blocks)
