"""Wan 2.1's encoders beside diffusers'."""

from functools import partial
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from transformers import AutoTokenizer, UMT5Config, UMT5EncoderModel

from benchmarks.measuring import DEVICE, ON_GPU, compare
from latentprep.recipes.stand_ins import save_pipeline
from latentprep.recipes.trials import trial_clip
from latentprep.recipes.wan_21 import RECIPE, reference, tiny

SHAPE = (832, 480, 81) if ON_GPU else (416, 240, 17)
BLOCKS = 24 if ON_GPU else 2


def speed(folder: Path, rounds: int, captions: list[str]) -> None:
    _write(folder := folder / "wan", captions)
    load = {spec.name: partial(spec.load, folder) for spec in RECIPE.encoders}
    vaes = {"ours": load["vae"](torch.float32, DEVICE), "diffusers": reference.vae(folder, torch.float32, DEVICE)}
    clip = trial_clip(*SHAPE)
    compare(f"Wan's VAE at {'x'.join(map(str, SHAPE))} in float32", vaes, [clip], [clip[:5]], rounds)
    texts = {"ours": load["umt5"](torch.bfloat16, DEVICE), "diffusers": reference.umt5(folder, torch.bfloat16, DEVICE)}
    compare(f"UMT5 in bfloat16, {BLOCKS} blocks, {len(captions)} captions", texts, captions, captions[:1], rounds)


def _write(folder: Path, captions: list[str]) -> None:
    """The tokenizer knows the captions' words, as the real one knows nearly all of them."""
    tiny.write(folder, 0)
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    words = sorted({f"▁{word.strip('.,')}" for caption in captions for word in caption.split()} - {"▁"})
    pieces = [*sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get), *words]
    tokenizer = type(tokenizer)(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    config = UMT5Config(vocab_size=len(pieces), d_model=4096, d_ff=10240, d_kv=64, num_heads=64, num_layers=BLOCKS)
    with DEVICE:
        models = {
            "vae": AutoencoderKLWan(),
            "text_encoder": UMT5EncoderModel._from_config(config, dtype=torch.bfloat16),
        }
    save_pipeline(folder, "WanPipeline", models | {"tokenizer": tokenizer})
