import os
import subprocess
import sys
from collections import Counter
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from latentprep.encoders.causal import streaming
from latentprep.encoders.causal.convolution import CausalConv, Network
from latentprep.encoders.hunyuan_video_vae.streaming import StreamingVae
from latentprep.encoders.parts import fusing, racing, winograd
from latentprep.encoders.parts.weights import Weights
from latentprep.encoders.running import Running
from latentprep.recipes import HUNYUAN_VIDEO
from latentprep.schema.errors import PassingFault
from tests.support import reference
from tests.support.clips import noise

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def convolution_and_expected(dtype, fuse, device, before_the_clip="copies", sides="replicate", frames=9):
    """Gives a function from the lengths of the chunks to our result, and that of PyTorch's plain operations."""
    torch.manual_seed(0)
    kernel, bias, gamma = torch.randn(7, 5, 3, 3, 3), torch.randn(7), torch.randn(5, 1, 1, 1)
    x, residual = torch.randn(frames, 4, 6, 5), torch.randn(frames, 4, 6, 7)
    activated = F.silu(F.normalize(x.permute(3, 0, 1, 2), dim=0) * 5**0.5 * gamma)
    padded = F.pad(activated, (0, 0, 0, 0, 2, 0), "replicate" if before_the_clip == "copies" else "constant")
    padded = F.pad(padded, (1, 1, 1, 1), "constant" if sides == "zeros" else sides)
    weights = Weights({"c.weight": kernel, "c.bias": bias, "n.gamma": gamma}, "", dtype, device)
    conv = CausalConv(Network(weights, fuse, before_the_clip, sides), "c", norm="n")

    def ours(chunks):
        past, parts = {}, (tensor.to(device, dtype).split(chunks) for tensor in (x, residual))
        return torch.cat([conv(chunk, past, added) for chunk, added in zip(*parts, strict=True)]).cpu()

    return ours, F.conv3d(padded, kernel, bias).permute(1, 2, 3, 0) + residual


@pytest.mark.parametrize("chunks", [[1], [1, 2, 2], [1, 4, 1, 4], [1, 8, 6, 3], [1, 12, 5]])
@pytest.mark.parametrize("padding", [("copies", "replicate"), ("zeros", "zeros"), ("copies", "reflect")])
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
def test_the_convolution_is_norm_silu_conv3d_and_residual(chunks, padding, dtype, bound):
    ours, expected = convolution_and_expected(dtype, fusing.Fuser(False, CPU), CPU, *padding, sum(chunks))
    assert reference.error(ours(chunks), expected) < bound


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.services), pytest.param("cuda", marks=needs_gpu)]
)
def test_the_compiled_convolution_is_the_same(device):
    fuse = fusing.Fuser(True, torch.device(device))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        ours, expected = convolution_and_expected(torch.float32, fuse, torch.device(device))
        assert (reference.error(ours([1, 8]), expected) < 1e-5, fuse.enabled) == (True, True)


@pytest.mark.parametrize(("dtype", "of_each_frame"), [(torch.float32, 1.5), (torch.float16, 2)])
def test_winograd_takes_fewer_than_three_2d_convolutions_a_frame(dtype, of_each_frame):
    ours, _ = convolution_and_expected(dtype, fusing.Fuser(False, CPU), CPU, frames=9)
    with FlopCounterMode(display=False) as counter:
        ours([1, 8])
    assert counter.get_total_flops() == (1 + 8 * of_each_frame) * 2 * (4 * 6) * (7 * 5 * 9)


def test_tf32_and_half_precision_get_the_smaller_tile():
    def tile(dtype, tf32):
        load = partial(winograd.tile_for, dtype, torch.device("cuda"))
        return Running("vae", 0, load, CPU, tf32).encoder

    assert [tile(torch.float32, False), tile(torch.float32, True), tile(torch.bfloat16, False)] == [4, 2, 2]


class Racetrack:
    """Stands in for a GPU on which each way of convolving takes a given time."""

    def __init__(self, monkeypatch, **seconds):
        self.now, self.seconds, self.calls = 0, seconds, Counter()
        self.fuse = fusing.Fuser(True, torch.device("cuda"))
        monkeypatch.setattr(racing, "perf_counter", lambda: self.now)
        monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)

    def convolve(self, x, parts_give=1.0):
        """Gives the name of the way whose result was taken."""

        def way(name, value):
            self.now += self.seconds[name] * (1 if self.calls[name] else 1000 * (name == "parts"))  # compiling
            self.calls[name] += 1
            self.last = name
            return torch.full_like(x, value)

        self.fuse.convolve(x, 8, partial(way, "parts", parts_give), partial(way, "plain", 1.0))
        return self.last


@pytest.mark.parametrize(("seconds", "winner"), [(1, "parts"), (3, "plain")])
def test_a_gpu_takes_the_faster_convolution_and_times_it_once(monkeypatch, seconds, winner):
    track, x = Racetrack(monkeypatch, parts=seconds, plain=2), torch.zeros(4, 8, 8, 8)
    assert track.convolve(x) == winner
    before = track.calls.total()
    assert (track.convolve(torch.zeros(4, 8, 9, 8)), track.calls.total() - before) == (winner, 1)


def test_a_gpu_times_again_for_another_size_and_once_compiling_has_failed(monkeypatch):
    track, small, large = Racetrack(monkeypatch, parts=3, plain=2), torch.zeros(4, 8, 8, 8), torch.zeros(4, 64, 64, 8)
    assert track.convolve(small) == "plain"
    track.seconds["parts"] = 1
    assert track.convolve(large) == "parts"
    track.fuse.enabled, track.seconds["parts"] = False, 3
    assert track.convolve(large) == "plain"


@pytest.mark.parametrize("wrong", [1.05, float("nan")])
def test_a_faster_convolution_that_is_wrong_is_not_taken(monkeypatch, wrong):
    assert Racetrack(monkeypatch, parts=1, plain=2).convolve(torch.zeros(4, 8, 8, 8), parts_give=wrong) == "plain"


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
    encoder = StreamingVae(checkpoint, torch.float16, CPU)
    encoder.device, encoder.width = torch.device("cuda"), 128
    monkeypatch.setattr(streaming, "free_memory", lambda device: gigabytes * 1e9)
    assert encoder.chunk_for(848, 480) == chunk


def test_running_out_of_memory_halves_the_chunk_for_this_clip_and_later_ones(checkpoint):
    encoder = HUNYUAN_VIDEO.encoder("vae").load(checkpoint, torch.float32, CPU)
    frames, refused, room = noise(1, frames=33), [], 4

    def scarce(x, past):
        if len(x) > room:
            refused.append(len(x))
            raise torch.OutOfMemoryError
        return x

    encoder.encoder.layers.insert(0, scarce)
    for _, latent in encoder([frames, frames]):
        assert reference.error(latent, reference.latent(checkpoint, frames)) < 1e-5
    assert refused == [16, 8]
    room = 1
    with pytest.raises(PassingFault, match="too little free memory for vae to encode 48x32"):
        next(encoder([frames]))
