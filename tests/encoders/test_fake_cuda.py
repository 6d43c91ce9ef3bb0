"""The encoders' CUDA branches, on tensors that have a device and a shape but no data."""

import json
import shutil
from pkgutil import resolve_name
from unittest.mock import patch

import pytest
import torch
import transformers

from benchmarks.fake_cuda import CUDA, IS_POSSIBLE, WrongDevice, fake_gpu, until_values_are_needed
from latentprep.encoders import devices
from latentprep.encoders.parts import offloading, racing
from latentprep.encoders.spec import EncoderSpec
from latentprep.encoders.trial import outputs, trial_clip
from latentprep.recipes import get_recipe
from latentprep.recipes.video import VideoRecipe
from latentprep.schema.errors import PassingFault, SettingsError
from latentprep.schema.tensors import DTYPES
from tests.support.encoders import ENCODERS, TRANSFORMERS, results, small_inputs

pytestmark = pytest.mark.skipif(not IS_POSSIBLE, reason="needs a CUDA build of PyTorch, though no GPU")
CPU = torch.device("cpu")
VAES = [each for each in ENCODERS if each.values[1].name == "vae"]
WINOGRAD_VAES = [
    each for each in VAES if each.values[0] in ("hunyuan-video-1.5", "wan-2.1", "ltx-2", "hunyuan-image-3")
]


@pytest.mark.parametrize(("recipe", "spec"), ENCODERS)
def test_an_encoder_and_its_reference_stay_on_the_gpu_and_use_less_after_backing_off(tiny_checkpoints, recipe, spec):
    folder, dtype, inputs = tiny_checkpoints(recipe), DTYPES[spec.precision], small_inputs(spec, frames=5)
    if spec.reads_files and not isinstance(get_recipe(recipe), VideoRecipe):
        inputs = [trial_clip(192, 128, 1)] * 2  # so that the activations outweigh the weights, as at the real size
    expected = [(output.shape, dtype, CPU) for output in results(spec, spec.load(folder, torch.float32, CPU), inputs)]
    with fake_gpu(), until_values_are_needed():
        outputs(spec.load_reference(folder, dtype, CUDA), inputs[:1])
    with fake_gpu() as gpu:
        running, peaks = spec.load(folder, dtype, CUDA), []
        if hasattr(running.encoder, "fuse"):
            running.encoder.fuse.enabled = True  # as at the real width
        for _ in range(2):
            gpu.peak = gpu.used
            assert [
                (output.shape, output.dtype, output.device) for output in results(spec, running, inputs)
            ] == expected
            peaks.append(gpu.peak)
            while running.back_off():
                pass
    assert 0 < peaks[1] < peaks[0]


@pytest.mark.parametrize(("recipe", "spec"), [each for each in VAES if each.values[1].decoder])
def test_a_decoder_stays_on_the_gpu(tiny_checkpoints, recipe, spec):
    (latent,) = outputs(spec.load(tiny_checkpoints(recipe), torch.float32, CPU), inputs := small_inputs(spec, frames=1))
    with fake_gpu():
        decode = resolve_name(spec.decoder)(tiny_checkpoints(recipe), DTYPES[spec.precision], CUDA)
        assert decode(latent).shape == inputs[0].shape


def test_a_run_puts_each_encoder_on_its_own_device(project, tiny_checkpoints, monkeypatch):
    loads, load = {}, EncoderSpec.load
    monkeypatch.setattr(EncoderSpec, "load", lambda spec, *given: load(spec, *loads.setdefault(spec.name, given)))
    monkeypatch.setenv(devices.LOCKS_VARIABLE, str(project.folder / "locks"))
    monkeypatch.setattr(devices, "visible", lambda: {"GPU-a": CUDA})
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    project.set(recipe="wan-2.1", checkpoint=str(tiny_checkpoints("wan-2.1")), precision="auto", device={"umt5": "cpu"})
    project.add("a", frames=5)
    with fake_gpu() as gpu:
        assert project.run().rows == 1
    found = {name: (device, tf32) for name, (_, _, device, tf32) in loads.items()}
    assert found == {"vae": (CUDA, True), "umt5": (CPU, False)}
    assert gpu.used == 0 < gpu.peak


def test_a_weight_that_is_left_on_the_cpu_fails(checkpoint):
    spec = get_recipe("hunyuan-video-1.5").encoder("vae")
    with fake_gpu():
        running = spec.load(checkpoint, torch.float16, CUDA)
        running.encoder.layers[0].bias = running.encoder.layers[0].bias.cpu()
        with pytest.raises(WrongDevice):
            outputs(running, small_inputs(spec))


@pytest.mark.parametrize(("recipe", "spec"), WINOGRAD_VAES)
def test_a_vae_uses_whichever_convolution_won_on_its_gpu(tiny_checkpoints, recipe, spec):
    def arithmetic(parts_win):
        with fake_gpu() as gpu, patch.object(racing, "wins", lambda ours, plain: parts_win):
            outputs(spec.load(tiny_checkpoints(recipe), DTYPES[spec.precision], CUDA), small_inputs(spec, frames=5))
        return gpu.flop

    assert arithmetic(parts_win=True) < 0.85 * arithmetic(parts_win=False)


@pytest.mark.parametrize(("recipe", "spec"), TRANSFORMERS)
@pytest.mark.parametrize("headroom", [0, 10**9], ids=["runs out while loading", "sees that it will not fit"])
def test_a_model_runs_on_a_gpu_that_is_smaller_than_its_weights(tiny_checkpoints, recipe, spec, headroom, monkeypatch):
    folder, inputs = tiny_checkpoints(recipe), small_inputs(spec)[:1]
    with fake_gpu() as gpu:
        running = spec.load(folder, torch.float32, CUDA)
        weights = gpu.used
    with fake_gpu() as gpu:
        gpu.capacity = 0.9 * weights
        monkeypatch.setattr(offloading, "HEADROOM", headroom)
        if not headroom:  # as when another process takes memory just after it was counted
            monkeypatch.setattr("latentprep.encoders.parts.transformers_models.free_memory", lambda device: 80e9)
        running = spec.load(folder, torch.float32, CUDA)
        assert 0 < gpu.used < 0.9 * weights
        gpu.capacity = 80e9  # a tiny model's activations are larger than its weights
        outputs(running, inputs)
        assert gpu.used < 0.9 * weights


@pytest.mark.parametrize(("recipe", "spec"), ENCODERS)
def test_when_nothing_helps_the_error_names_the_memory_that_is_needed(tiny_checkpoints, recipe, spec):
    folder, needs = tiny_checkpoints(recipe), rf"It needs about {spec.least_memory / 1e9:.1f} GB"
    assert spec.least_memory > 1e9
    with fake_gpu(capacity=1000), pytest.raises(SettingsError, match=rf"{spec.name} to load. {needs}.*larger GPU"):
        spec.load(folder, torch.float32, CUDA)
    with fake_gpu() as gpu:
        running, gpu.capacity = spec.load(folder, torch.float32, CUDA), 0
        with pytest.raises(PassingFault, match=rf"{spec.name} to encode .*{needs}.*Free it"):
            outputs(running, small_inputs(spec))


@pytest.mark.parametrize(("recipe", "spec"), TRANSFORMERS)
def test_no_kernel_is_fetched_from_the_hub(tiny_checkpoints, recipe, spec, tmp_path, monkeypatch):
    folder, asked = shutil.copytree(tiny_checkpoints(recipe), tmp_path / "own"), []
    config = folder / spec.files.folders[0] / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"attn_implementation": "kernels-community/flash-attn2"})
    )
    for name in ("kernelize", "lazy_import_flash_attention"):  # the two ways to the hub
        monkeypatch.setattr(transformers.modeling_utils, name, lambda *given, **_: asked.append(given))
    for load in (spec.load, spec.load_reference):
        monkeypatch.setenv("USE_HUB_KERNELS", "YES")
        with fake_gpu():
            load(folder, DTYPES[spec.precision], CUDA)
    assert asked == []
