"""Stand-ins for HunyuanVideo 1.5's networks and HunyuanImage-3's VAE, for the tests that are about something else.

Each gives noise of the tiny model's shape. The noise follows from the input and the weights, as a real output does.
"""

import time
import zlib
from functools import partial
from pkgutil import resolve_name

import torch

from latentprep.encoders import spec
from latentprep.encoders.catalog import BYT5, HUNYUAN_IMAGE_VAE, HUNYUAN_VIDEO_VAE, QWEN
from latentprep.pipeline.model import Model

# By loader: the folder of its weights, and the shape of its output for an input.
_NETWORKS = {
    HUNYUAN_VIDEO_VAE.loader: ("vae", lambda f: (32, (len(f) - 1) // 4 + 1, f.shape[1] // 16, f.shape[2] // 16)),
    HUNYUAN_IMAGE_VAE.loader: ("", lambda f: (2, 8, f.shape[1] // 16, f.shape[2] // 16)),
    QWEN.loader: ("text_encoder", lambda text: (min(len(text.encode()) + 5, 1000), 64)),
    BYT5.loader: ("text_encoder_2", lambda text: (min(len(text.encode()) + 1, 256), 48)),
}


def _load(subfolder, shape_of, seconds, checkpoint, dtype, device, **parameters):
    weights = zlib.crc32(max((checkpoint / subfolder).glob("*.safetensors")).read_bytes())

    def encode(given):
        time.sleep(seconds)
        seed = zlib.crc32(given.encode() if isinstance(given, str) else given.tobytes(), weights)
        return torch.randn(shape_of(given), generator=torch.Generator().manual_seed(seed)).to(dtype)

    return lambda inputs: enumerate(map(encode, inputs))


def skip_the_automatic_check(patch=setattr):
    patch(Model, "_checked", lambda self, load, *_: load())


def install(patch=setattr, seconds=0):
    """`seconds` is how long each input takes."""
    loaders = {loader: partial(_load, *network, seconds) for loader, network in _NETWORKS.items()}
    patch(spec, "resolve_name", lambda name: loaders.get(name) or resolve_name(name))
    skip_the_automatic_check(patch)
