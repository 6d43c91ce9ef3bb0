"""HunyuanImage-3's VAE beside its plain form, which has the 3D convolutions of the model's own code."""

from pathlib import Path

import torch

from benchmarks.measuring import DEVICE, ON_GPU, compare
from latentprep.encoders.hunyuan_image_3.reference import PlainVae
from latentprep.encoders.hunyuan_image_3.vae import ImageVae
from latentprep.encoders.trial import outputs, relative_error, trial_clip
from latentprep.recipes import HUNYUAN_IMAGE
from latentprep.recipes.tiny import hunyuan_image_3 as tiny

DTYPE = torch.float16 if ON_GPU else torch.float32
SIDE = 1024 if ON_GPU else 256
FULL_SIZE = {"block_out_channels": [128, 256, 512, 1024, 1024], "layers_per_block": 2, "latent_channels": 32}


def speed(folder: Path, rounds: int) -> None:
    tiny.write(folder := folder / "image", 0, tiny.VAE | FULL_SIZE)
    images = [trial_clip(SIDE, SIDE, 1)]
    encoders = {"ours": ImageVae(folder, DTYPE, DEVICE), "plain": PlainVae(folder, DTYPE, DEVICE)}
    compare(f"HunyuanImage-3's VAE at {SIDE}x{SIDE} in {DTYPE}", encoders, images, images, rounds)

    small = [trial_clip(128, 96, 1)]
    (exact,) = outputs(HUNYUAN_IMAGE.encoder("vae").load_reference(folder, torch.float32, DEVICE), small)
    for dtype in (torch.float16, torch.bfloat16) if ON_GPU else (torch.bfloat16,):
        ours, plain = (
            relative_error(outputs(kind(folder, dtype, DEVICE), small)[0], exact) for kind in (ImageVae, PlainVae)
        )
        print(f"  error against float32 in {dtype}: ours {ours:.2e}, plain {plain:.2e}", flush=True)
