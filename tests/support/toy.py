"""A whole recipe in one file, made only of what the core offers to any model family.

Its encoders are a matrix each, so they load and run in a millisecond.
"""

import json
from dataclasses import replace

import safetensors.torch
import torch
from torch.nn import functional

from latentprep.encoders.files import Subfolders, mark_as_stand_in
from latentprep.encoders.spec import EncoderSpec, FramesInput, Output, Reference, SoundInput, TextInput
from latentprep.recipes.video import VideoRecipe
from latentprep.schema.columns import FixedShape, Latents, LatentShape, TokenShape

RATE, HOP, TEXT_LENGTH = 4800, 100, 24
# What each folder's matrix takes and gives.
_SIZES = {"vae": (3, 4), "sound": (HOP, 6), "text": (256, 8)}


def write_checkpoint(folder, seed):
    draw = torch.Generator().manual_seed(seed)
    for name, (given, width) in _SIZES.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "config.json").write_text(json.dumps({"width": width, "scaling_factor": width / 8}))
        weights = {"weight": torch.randn(given, width, generator=draw)}
        safetensors.torch.save_file(weights, folder / name / "model.safetensors")
        mark_as_stand_in(folder / name)


def weight_of(checkpoint, name):
    return safetensors.torch.load_file(checkpoint / name / "model.safetensors")["weight"]


def one_by_one(encode):
    return lambda inputs: enumerate(map(encode, inputs))


def pooled(frames):
    """Means of 16 x 16 pixels and 4 frames, as [frames, height, width, 3]. The first frame stands alone."""
    pixels = torch.from_numpy(frames).permute(3, 0, 1, 2) / 127.5 - 1
    return functional.avg_pool3d(torch.cat([pixels[:, :1]] * 3 + [pixels], 1), (4, 16, 16)).permute(1, 2, 3, 0)


def vae(checkpoint, dtype, device):
    weight = weight_of(checkpoint, "vae")
    return one_by_one(lambda frames: (pooled(frames) @ weight).permute(3, 0, 1, 2))


def sound(checkpoint, dtype, device):
    weight = weight_of(checkpoint, "sound")

    def encode(samples):
        hops = torch.from_numpy(samples)[0].reshape(-1, HOP)
        return {"loudness": hops.square().mean(1).sqrt(), "sound_latent": (hops @ weight).T}

    return one_by_one(encode)


def text(checkpoint, dtype, device, template="{}", length=None):
    weight = weight_of(checkpoint, "text")

    def encode(caption):
        tokens = list(template.format(caption).encode()) + [0] * (length or 1)
        return weight[tokens[: length or 100]]

    return one_by_one(encode)


def _scaled(config):
    return Latents(posterior="mean", scaled=False, scaling_factor=config["scaling_factor"])


VAE = EncoderSpec(
    name="vae",
    network="toy-vae",
    reads=FramesInput(),
    outputs=(Output("vae_latent", "latent", lambda c: LatentShape(channels=c["width"], time=4, space=16), _scaled),),
    files=Subfolders(("vae",)),
    loader=f"{__name__}:vae",
    reference=Reference(f"{__name__}:vae", "latentprep.encoders.trial:trial_clips"),
    precision="float32",
)

SOUND = EncoderSpec(
    name="sound",
    network="toy-sound",
    reads=SoundInput(RATE, channels=1),
    outputs=(
        Output("sound_latent", "latent", lambda config: FixedShape(sizes=(config["width"], None)), _scaled),
        Output("loudness", "condition", lambda config: FixedShape(sizes=(None,))),
    ),
    files=Subfolders(("sound",)),
    loader=f"{__name__}:sound",
)

# Its padding is part of what the model was trained on, so it has no mask and is never trimmed.
PADDED_TEXT = EncoderSpec(
    name="padded",
    network="toy-text",
    parameters={"length": TEXT_LENGTH},
    reads=TextInput(),
    outputs=(Output("text_embedding", "text", lambda c: FixedShape(sizes=(TEXT_LENGTH, c["width"])), dropout="blank"),),
    files=Subfolders(("text",)),
    loader=f"{__name__}:text",
)

# The same weights, read in another way.
PROMPTED_TEXT = replace(
    PADDED_TEXT,
    name="prompted",
    parameters={"template": "Describe: {}"},
    outputs=(Output("prompted", "text", lambda c: TokenShape(width=c["width"], max_tokens=100), mask="prompted_mask"),),
)

TOY = VideoRecipe(
    name="toy",
    checkpoint="nobody/toy",
    encoders=(VAE, SOUND, PADDED_TEXT, PROMPTED_TEXT),
    size_presets={"small": ((48, 32), (32, 48))},
    frames=(9, 5),
    fps=24.0,
    side_multiple=16,
    frame_step=4,
    tiny_checkpoint=f"{__name__}:write_checkpoint",
)
