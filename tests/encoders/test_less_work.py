"""What the encoders leave out or share, and that it changes no value."""

import pytest
import torch
from diffusers import AutoencoderKLWan
from torch.utils.flop_counter import FlopCounterMode

from latentprep.encoders import catalog
from latentprep.encoders.spec import FramesInput
from latentprep.encoders.trial import outputs, relative_error, trial_clip
from latentprep.encoders.wan_vae.condition import settling
from latentprep.recipes.tiny.pipelines import save_pipeline, seeded, statistics
from tests.support.clips import noise
from tests.support.encoders import ENCODERS, results

CPU = torch.device("cpu")
_OF_FRAMES = [each for each in ENCODERS if isinstance(each.values[1].reads, FramesInput)]
TAKE_STILLS = [each for each in _OF_FRAMES if each.values[0] != "hunyuan-image-3"]  # its still is four frames


def flop(encoder, inputs):
    with FlopCounterMode(display=False) as counter:
        outputs(encoder, inputs)
    return counter.get_total_flops()


@pytest.fixture(scope="module")
def deep_wan(tmp_path_factory):
    """The arguments that load a VAE with the real one's layers, and few channels."""
    folder = tmp_path_factory.mktemp("wan")
    with seeded(0):
        save_pipeline(folder, "WanPipeline", {"vae": AutoencoderKLWan(base_dim=8, **statistics(16, 0))})
    return folder, torch.float32, CPU


@pytest.mark.parametrize(("recipe", "spec"), TAKE_STILLS)
def test_stills_of_one_size_share_a_pass_and_do_not_see_each_other(tiny_checkpoints, recipe, spec, monkeypatch):
    given = (tiny_checkpoints(recipe), torch.float32, CPU)
    stills = [noise(seed, 1, width, 32) for seed, width in enumerate([64, 32, 64, 64, 32])]
    expected, ours, batches = results(spec, spec.load_reference(*given), stills), spec.load(*given), set()

    def conv2d(x, *rest, real=torch.nn.functional.conv2d, **options):
        batches.add(len(x))
        return real(x, *rest, **options)

    monkeypatch.setattr(torch.nn.functional, "conv2d", conv2d)
    assert max(map(relative_error, results(spec, ours, stills), expected)) < 1e-5
    assert batches == {3, 2}


def test_a_still_takes_a_third_of_diffusers_arithmetic(deep_wan):
    ours, theirs = (load(*deep_wan) for load in (catalog.WAN_VAE.load, catalog.WAN_VAE.load_reference))
    assert flop(ours, [noise(0, 1)]) < 0.36 * flop(theirs, [noise(0, 1)])


def test_the_picture_reaches_exactly_as_far_as_the_condition_computes(deep_wan):
    """Rounding hides the picture long before its reach ends, but NaN spreads to every output that looks at it."""
    pixels = torch.zeros(1, 3, 129, 8, 8)
    pixels[:, :, 0] = torch.nan
    with torch.no_grad():
        latent = AutoencoderKLWan.from_pretrained(deep_wan[0] / "vae").encode(pixels).latent_dist.mode()[0]
    reached = latent.isnan().any(dim=0).flatten(1).any(dim=1).tolist()
    *_, last = settling(catalog.WAN_CONDITION.load(*deep_wan).encoder.layers)
    assert reached == [True] * last.settled + [False] * (33 - last.settled)
    assert 4 * (last.settled - 1) == 112


@pytest.mark.parametrize("frames", [5, 21, 81, 125])
def test_the_condition_is_diffusers_at_any_length_and_chunk(deep_wan, frames):
    spec, clip = catalog.WAN_CONDITION, trial_clip(16, 16, frames)
    (expected,), ours = outputs(spec.load_reference(*deep_wan), [clip]), spec.load(*deep_wan)
    for ours.encoder.longest_chunk in (16, 4, 2):
        assert max(map(relative_error, outputs(ours, [clip])[0].unbind(1), expected.unbind(1))) < 1e-5


def test_the_condition_of_81_frames_takes_a_third_of_a_clips_arithmetic(deep_wan):
    clip = trial_clip(16, 16, 81)
    assert flop(catalog.WAN_CONDITION.load(*deep_wan), [clip]) < flop(catalog.WAN_VAE.load(*deep_wan), [clip]) / 3


@pytest.mark.parametrize(
    ("recipe", "spec", "shared"), [("ltx-2", catalog.GEMMA, False), ("z-image", catalog.QWEN_3, True)]
)
def test_a_pass_of_a_language_model_has_no_padding(tiny_checkpoints, recipe, spec, shared):
    given, passes = (tiny_checkpoints(recipe), torch.float32, CPU), []
    captions = ["A", "A caption that is longer than the tiny model's sliding window of attention.", "\nOn a new line"]
    ours = spec.load(*given)
    ours.encoder.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: passes.append(ids[0].numel()))
    found = results(spec, ours, captions)
    assert max(map(relative_error, found, results(spec, spec.load_reference(*given), captions))) < 1e-5
    (tokens,), kept = passes, sum(map(len, found)) // len(spec.outputs)
    assert tokens < kept if shared else tokens == kept
