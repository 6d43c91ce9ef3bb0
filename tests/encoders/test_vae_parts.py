import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from latentprep.encoders.hunyuan_video_vae import streaming as vae
from latentprep.encoders.hunyuan_video_vae.convolution import CausalConv
from latentprep.encoders.parts import fusing
from latentprep.encoders.parts.weights import Weights
from latentprep.recipes import HUNYUAN_VIDEO
from latentprep.schema.errors import PassingFault
from tests.support import reference
from tests.support.clips import noise

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("device", "compiled", "chunks"),
    [
        ("cpu", False, [1]),
        ("cpu", False, [1, 2, 2]),
        ("cpu", False, [1, 6, 2, 3]),
        pytest.param("cpu", True, [1, 2], marks=pytest.mark.services),  # needs g++
        pytest.param("cuda", True, [1, 6, 2, 3], marks=needs_gpu),
    ],
)
def test_the_convolution_is_norm_silu_conv3d_and_residual(device, compiled, chunks):
    torch.manual_seed(0)
    kernel, bias, gamma = torch.randn(7, 5, 3, 3, 3), torch.randn(7), torch.randn(5, 1, 1, 1)
    weights = {"c.conv.weight": kernel, "c.conv.bias": bias, "n.gamma": gamma}
    x, residual = torch.randn(sum(chunks), 4, 6, 5), torch.randn(sum(chunks), 4, 6, 7)
    activated = F.silu(F.normalize(x.permute(3, 0, 1, 2), dim=0) * 5**0.5 * gamma)
    expected = F.conv3d(F.pad(activated, (1, 1, 1, 1, 2, 0), "replicate"), kernel, bias).permute(1, 2, 3, 0) + residual

    fuse, past = fusing.Fuser(compiled, torch.device(device)), {}
    conv = CausalConv(Weights(weights, "", torch.float32, torch.device(device)), fuse, "c", norm="n")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = [
            conv(a, past, b) for a, b in zip(x.to(device).split(chunks), residual.to(device).split(chunks), strict=True)
        ]
    assert (reference.error(torch.cat(found).cpu(), expected) < 1e-5, fuse.enabled) == (True, compiled)


def test_without_a_compiler_the_functions_run_as_they_are(monkeypatch):
    def no_compiler(graph, inputs):
        raise OSError("g++ not found")

    monkeypatch.setattr(torch, "compile", lambda function, real=torch.compile, **_: real(function, backend=no_compiler))
    fuse = fusing.Fuser(enabled=True, device=CPU)
    with pytest.warns(UserWarning, match="torch.compile failed"):
        assert fuse(lambda x: x + 1, torch.ones(1)).item() == 2
    assert not fuse.enabled


@pytest.mark.services  # needs g++
def test_the_compiler_is_really_tried_and_what_is_missing_is_named():
    code = "import torch, latentprep.encoders.parts.fusing as f; print(f.compiler_problem(torch.device('cpu')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "None"
    said = subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ | {"CXX": "/absent/g++"})
    assert "Install a C++ compiler (g++)." in said


@pytest.mark.parametrize(("gigabytes", "chunk"), [(80, 8), (9, 4), (5, 2), (0, 2)])
def test_the_chunk_follows_free_memory(checkpoint, monkeypatch, gigabytes, chunk):
    encoder = vae.StreamingVae(checkpoint, torch.float16, CPU)
    encoder.device, encoder.channels = torch.device("cuda"), 128
    monkeypatch.setattr(vae, "free_memory", lambda device: gigabytes * 1e9)
    assert encoder.chunk_for(848, 480) == chunk


def test_running_out_of_memory_halves_the_chunk_for_this_clip_and_later_ones(checkpoint):
    encoder = HUNYUAN_VIDEO.encoder("vae").load(checkpoint, torch.float32, CPU)
    frames, refused, room = noise(1, frames=33), [], 4

    def scarce(x, past):
        if len(x) > room:
            refused.append(len(x))
            raise torch.OutOfMemoryError
        return x

    encoder.encoder.stages[0].insert(0, scarce)
    for _, latent in encoder([frames, frames]):
        assert reference.error(latent, reference.latent(checkpoint, frames)) < 1e-5
    assert refused == [16, 8]
    room = 1
    with pytest.raises(PassingFault, match="too little free memory for vae to encode 48x32"):
        next(encoder([frames]))
