"""Wan 2.1's encoders beside diffusers'."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from transformers import AutoTokenizer, UMT5EncoderModel

from benchmarks.checkpoints import umt5_config
from benchmarks.measuring import DEVICE, ON_GPU, compare
from latentprep.encoders.trial import trial_clip
from latentprep.recipes import WAN
from latentprep.recipes.tiny import wan
from latentprep.recipes.tiny.pipelines import save_pipeline

SHAPE = (832, 480, 81) if ON_GPU else (416, 240, 17)
BLOCKS = 24 if ON_GPU else 2


def speed(folder: Path, rounds: int, captions: list[str]) -> None:
    _write(folder := folder / "wan", captions)
    vae, umt5 = WAN.encoders
    clip = trial_clip(*SHAPE)
    for name, tf32 in {"float32": False, "TF32": True}.items() if ON_GPU else [("float32", False)]:
        given = (folder, torch.float32, DEVICE, tf32)
        vaes = {"ours": vae.load(*given), "diffusers": vae.load_reference(*given)}
        compare(f"Wan's VAE at {'x'.join(map(str, SHAPE))} in {name}", vaes, [clip], [clip[:5]], rounds)
    given = (folder, torch.bfloat16, DEVICE)
    texts = {"ours": umt5.load(*given), "diffusers": umt5.load_reference(*given)}
    compare(f"UMT5 in bfloat16, {BLOCKS} blocks, {len(captions)} captions", texts, captions, captions[:1], rounds)


def _write(folder: Path, captions: list[str]) -> None:
    """The tokenizer knows the captions' words, as the real one knows nearly all of them."""
    wan.text_to_video(folder, 0)
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer")
    words = sorted({f"▁{word.strip('.,')}" for caption in captions for word in caption.split()} - {"▁"})
    pieces = [*sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get), *words]
    tokenizer = type(tokenizer)(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    config = umt5_config(len(pieces), BLOCKS)
    with DEVICE:
        models = {
            "vae": AutoencoderKLWan(),
            "text_encoder": UMT5EncoderModel._from_config(config, dtype=torch.bfloat16),
        }
    save_pipeline(folder, "WanPipeline", models | {"tokenizer": tokenizer})
