"""A small checkpoint with random weights, in the real layout and classes."""

import string
from pathlib import Path

from diffusers import AutoencoderKLWan
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel

from latentprep.recipes.stand_ins import save_pipeline, seeded


def write(folder: Path, seed: int) -> None:
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *string.punctuation, *"é猫"]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    config = UMT5Config(vocab_size=len(pieces), d_model=48, d_ff=96, d_kv=8, num_heads=4, num_layers=2)
    with seeded(seed):
        parts = {"vae": AutoencoderKLWan(base_dim=8, num_res_blocks=1), "text_encoder": UMT5EncoderModel(config)}
        save_pipeline(folder, "WanPipeline", parts | {"tokenizer": tokenizer})
