import hashlib
import json
import shutil

import pytest
import torch
from diffusers import AutoencoderKLHunyuanVideo15
from diffusers.pipelines.hunyuan_video1_5.image_processor import generate_crop_size_list
from diffusers.pipelines.hunyuan_video1_5.pipeline_hunyuan_video1_5 import extract_glyph_texts
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import latentprep
from latentprep.encoders.catalog import HUNYUAN_VIDEO_PROMPT
from latentprep.encoders.hunyuan_video_vae import streaming as vae
from latentprep.encoders.parts import transformers_models
from latentprep.encoders.quotes import quote_warnings
from latentprep.media.windows import nearest_size
from latentprep.recipes import HUNYUAN_VIDEO
from latentprep.schema.errors import SettingsError
from tests.support import reference
from tests.support.clips import noise

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture(autouse=True)
def _exact_float32():
    """Some tests here call the VAE directly, and a GPU would then use TF32."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@settings(max_examples=500)
@given(st.text("\"“”'ab \n\r", max_size=16))
def test_glyph_text_is_the_pipelines(caption):
    assert latentprep.glyph_text(caption) == extract_glyph_texts(caption)


def test_glyph_text_is_the_pipelines_on_real_prompts(real_samples):
    lines = [line for path in real_samples.glob("text/longtext_*.jsonl") for line in path.read_text().splitlines()]
    prompts = [json.loads(line)["prompt"] for line in lines]
    assert len(prompts) == 320
    assert [latentprep.glyph_text(prompt) for prompt in prompts] == [extract_glyph_texts(prompt) for prompt in prompts]


@pytest.mark.parametrize(
    ("caption", "reasons"),
    [
        ("The dog's bowl and the cat's say \"food\".", []),
        ('"All of it."', ["whole_caption_quoted"]),
        ('A 12" record called "Blue".', ["unbalanced_quotes"]),
        ("A sign says 'stop'.", ["ignored_quotes"]),
        ("看板に「営業中」。", ["ignored_quotes"]),
        (f'Says "{"x" * 246}".', []),
        (f'Says "{"x" * 247}".', ["quotes_truncated"]),  # 247 + len('Text "". ') + the end token = 257
    ],
)
def test_quirks_of_quoting_are_warned_about(caption, reasons):
    assert [reason for reason, _ in quote_warnings(caption)] == reasons


def test_system_prompt_is_the_models():
    expected = "547f3e99c78b2d9b0786a721b726d41be95ee2f52ebf90db55f381b1511c3905"
    assert hashlib.sha256(HUNYUAN_VIDEO_PROMPT.encode()).hexdigest() == expected


@pytest.mark.parametrize(("preset", "base"), [("480p", 640), ("720p", 960)])
def test_buckets_are_the_models(preset, base):
    assert list(HUNYUAN_VIDEO.size_presets[preset]) == generate_crop_size_list(base)


@pytest.mark.parametrize(
    ("source", "bucket"),
    [
        ((1920, 1080), (848, 480)),
        ((1080, 1920), (480, 848)),
        ((640, 480), (720, 544)),
        ((832, 480), (832, 480)),
        ((500, 500), (640, 640)),
    ],
)
def test_a_clip_gets_the_nearest_aspect(source, bucket):
    assert nearest_size(HUNYUAN_VIDEO.size_presets["480p"], *source) == bucket


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chunk", [2, 4, 8, 16])
def test_vae_does_not_depend_on_the_chunk_or_on_earlier_clips(checkpoint, chunk, device):
    encoder = vae.StreamingVae(checkpoint, torch.float32, torch.device(device))
    frames = noise(1, frames=21)
    encoder.encode(noise(2, frames=9), chunk)
    assert reference.error(encoder.encode(frames, chunk), reference.latent(checkpoint, frames)) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)])
def test_vae_error_is_a_few_roundings_of_its_precision(checkpoint, dtype, bound, device):
    frames = noise(1, frames=17)
    found = vae.StreamingVae(checkpoint, dtype, torch.device(device)).encode(frames, 4)
    print(dtype, error := reference.error(found, reference.latent(checkpoint, frames)))
    assert error < bound


def test_vae_matches_with_the_real_depth_and_with_shortcut_convolutions(tmp_path):
    torch.manual_seed(0)
    widths = (8, 16, 32, 32, 64)
    model = AutoencoderKLHunyuanVideo15(
        block_out_channels=widths, latent_channels=8, downsample_match_channel=False, upsample_match_channel=False
    )
    model.save_pretrained(tmp_path / "vae", max_shard_size="1MB")
    frames = noise(0, frames=9)
    assert (
        reference.error(
            vae.StreamingVae(tmp_path, torch.float32, CPU).encode(frames, 4), reference.latent(tmp_path, frames)
        )
        < 1e-5
    )


@pytest.mark.parametrize("device", DEVICES)
def test_text_does_not_depend_on_the_batch(checkpoint, device):
    running = HUNYUAN_VIDEO.encoder("qwen").load(checkpoint, torch.float32, torch.device(device))
    running.encoder.tokens_per_pass = 250
    captions = ["x" * length for length in (3, 90, 1, 40, 41, 500)] + ["\nA newline.", "Plain.", "\n\n"]
    found = dict(running(captions))
    assert max(reference.error(found[i], reference.qwen(checkpoint, text)) for i, text in enumerate(captions)) < 1e-4


def test_batches_hold_similar_lengths_within_the_budget():
    assert list(transformers_models.similar_lengths([10, 300, 11, 50, 48, 9], 100)) == [[1], [3, 4], [2, 0, 5]]


def test_qwen_leaves_out_its_last_two_blocks(checkpoint):
    assert len(HUNYUAN_VIDEO.encoder("qwen").load(checkpoint, torch.float32, CPU).encoder.model.layers) == 4 - 2


@pytest.mark.parametrize(
    ("name", "weight"),
    [("vae", "encoder.conv_in.conv.bias"), ("qwen", "layers.0.mlp.up_proj"), ("byt5", "final_layer_norm")],
)
def test_a_missing_weight_is_refused_and_not_made_up(checkpoint, tmp_path, name, weight):
    spec, copy = HUNYUAN_VIDEO.encoder(name), shutil.copytree(checkpoint, tmp_path / "copy")
    (file,) = (copy / spec.files.folders[0]).glob("*.safetensors")
    save_file({key: value.clone() for key, value in load_file(file).items() if weight not in key}, file)
    with pytest.raises(SettingsError, match=weight):
        spec.load(copy, torch.float32, CPU)
