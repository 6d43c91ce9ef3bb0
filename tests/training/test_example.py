"""examples/train.py: its loss is that of a job which encodes on the fly, it falls, and a resumed job is exact."""

import re
import runpy
import subprocess
import sys
import weakref
from argparse import Namespace
from functools import partial
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from accelerate import Accelerator
from diffusers import FlowMatchEulerDiscreteScheduler, WanPipeline, WanTransformer3DModel
from PIL import Image

import latentprep
from tests.support import pipelines, servers
from tests.support.project import ROOT, Project
from tests.support.recipes import with_recipe
from tests.support.scripts import python_in_this_process

SCRIPT, LORA = ROOT / "examples/train.py", "pytorch_lora_weights.safetensors"
QUICK = ["--workers", 0, "--rank", 8, "--warm-up", 3, "--learning-rate", 1e-2]


@pytest.fixture(scope="module")
def example():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def tiny_transformer(example, project):
    torch.manual_seed(0)
    row = latentprep.open_dataset(project.store.url)[0]
    return example.load_transformer(Namespace(tiny=True), None, row, torch.float32)


def train(*arguments):
    python_in_this_process([sys.executable, SCRIPT, *arguments[:2], *QUICK, *arguments[2:]])
    return safetensors.torch.load_file(arguments[1] / LORA)


@torch.no_grad()
def loss_on_the_fly(pipeline, transformer, frames, caption, noise, level):
    """With diffusers alone, down to its scheduler's way of adding noise."""
    image, scheduler = Image.fromarray(frames[0]), FlowMatchEulerDiscreteScheduler()
    latent = pipelines.standardised(pipeline.vae.encode(pipelines.pixels_of(frames)).latent_dist.mode(), pipeline.vae)
    text, _ = pipeline.encode_prompt(caption, do_classifier_free_guidance=False, max_sequence_length=512)
    scheduler.set_timesteps(sigmas=[level])
    given = scheduler.scale_noise(latent, scheduler.timesteps, noise)
    if transformer.config.in_channels == 36:
        size = {"height": image.height, "width": image.width}
        first = pipeline.video_processor.preprocess(image, **size)
        _, condition = pipeline.prepare_latents(first, 1, **size, num_frames=len(frames), dtype=torch.float32)
        given = torch.cat([given, condition], dim=1)
    clip = pipeline.encode_image(image) if pipeline.image_encoder else None
    return (transformer(given, scheduler.timesteps, text, clip).sample - (noise - latent)).square().mean().item()


@pytest.mark.parametrize("recipe", ["wan-2.1", "wan-2.1-i2v"])
def test_the_loss_from_the_loader_is_that_of_encoding_on_the_fly(example, tmp_path, tiny_checkpoints, recipe):
    project = with_recipe(Project(tmp_path, None), recipe, tiny_checkpoints(recipe))
    project.run()
    transformer, pipeline = tiny_transformer(example, project), pipelines.Wan(tiny_checkpoints(recipe)).pipeline
    for dropout in (0.0, 1.0):
        settings = Namespace(output=project.store.url, batch_size=3, workers=0, seed=0, caption_dropout=dropout)
        (batch,) = example.open_loader(settings, None)
        noise, levels, theirs = torch.randn_like(batch["vae_latent"]), [0.1, 0.5, 0.9], []
        for info, its_noise, level in zip(batch["info_list"], noise, levels, strict=True):
            frames = latentprep.read_clip(project.source / info["file_name"], width=48, height=32, num_frames=5, fps=24)
            caption = "" if dropout else info["caption"]
            theirs.append(loss_on_the_fly(pipeline, transformer, frames, caption, its_noise[None], level))
        ours = example.loss_of(transformer, batch, noise, torch.tensor(levels)).item()
        assert ours == pytest.approx(sum(theirs) / 3, abs=1e-5)


def test_the_loss_falls_and_diffusers_loads_the_lora(example, published_as, tmp_path, capsys):
    project = published_as("wan-2.1")
    tiny_transformer(example, project).save_pretrained(tmp_path / "model/transformer")
    train(project.store.url, tmp_path / "lora", "--model", tmp_path / "model", "--steps", 84, "--log-every", 12)
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))
    assert last < 0.8 * first

    transformer = WanTransformer3DModel.from_pretrained(tmp_path / "model/transformer")
    batch = next(iter(latentprep.dataloader(project.store.url, normalize=True, text_length=512)))
    fixed = (batch, torch.randn_like(batch["vae_latent"]), torch.tensor([0.7]))
    before = example.loss_of(transformer, *fixed)
    WanPipeline(None, None, None, None, transformer).load_lora_weights(
        tmp_path / "lora", local_files_only=True, weight_name=LORA
    )
    assert example.loss_of(transformer, *fixed) < 0.8 * before


def test_a_job_from_s3_that_is_resumed_matches_an_unbroken_one(tmp_path, tiny_checkpoints, new_bucket):
    project = with_recipe(Project(tmp_path, None), "wan-2.1", tiny_checkpoints("wan-2.1"))
    project.set(output=f"{new_bucket('moto')}/out").run()
    options = ["--tiny", "--accumulate", 2, "--caption-dropout", 0.5, "--steps"]
    unbroken = train(project.store.url, tmp_path / "unbroken", *options, 7)
    early = train(project.store.url, tmp_path / "resumed", *options, 2)  # within an epoch
    project.caption("a", "A newer version, which the job must not move to.")
    project.run()
    train(project.store.url, tmp_path / "resumed", *options, 3)  # at the end of one
    resumed = train(project.store.url, tmp_path / "resumed", *options, 7)
    assert all(weight.equal(resumed[name]) and not weight.equal(early[name]) for name, weight in unbroken.items())
    with pytest.raises(AssertionError, match="was trained with seed=0, not 1"):
        train(project.store.url, tmp_path / "resumed", *options, 8, "--seed", 1)


@pytest.mark.parametrize(("expert", "span"), [("high-noise", (0.9, 1.0)), ("low-noise", (0.0, 0.9))])
def test_each_expert_trains_on_its_own_noise_levels(example, expert, span):
    family, chosen = example.family_and_span("wan-2.2-i2v", expert)
    levels = example.noise_levels(20_000, family.shift, chosen, torch.Generator().manual_seed(0))
    assert (levels.min().item(), levels.max().item()) == pytest.approx(span, abs=2e-3)


@pytest.mark.parametrize(("expert", "subfolder"), [("high-noise", "transformer"), ("low-noise", "transformer_2")])
def test_the_printed_call_loads_the_lora_into_its_expert(example, published_as, tmp_path, capsys, expert, subfolder):
    project = published_as("wan-2.2")
    experts = {name: tiny_transformer(example, project) for name in ("transformer", "transformer_2")}
    experts[subfolder].save_pretrained(tmp_path / subfolder)
    train(project.store.url, tmp_path / "it's", "--model", tmp_path, "--expert", expert, "--steps", 1)
    load = partial(WanPipeline(None, None, None, None, **experts).load_lora_weights, weight_name=LORA)
    call = capsys.readouterr().out.partition("Load it with: ")[2]
    eval(call, {"pipeline": SimpleNamespace(load_lora_weights=load)})
    assert [name for name, model in experts.items() if hasattr(model, "peft_config")] == [subfolder]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("hunyuan-video-1.5", [], "This job trains Wan"),
        ("wan-2.2", [], "Give --expert"),
        ("wan-2.2-i2v", ["--expert", "high-noise"], "has in_channels=16, but this dataset is for a model with 36"),
    ],
)
def test_a_model_that_does_not_suit_the_dataset_is_refused(example, published_as, tmp_path, recipe, options, message):
    tiny_transformer(example, published_as("wan-2.1")).save_config(tmp_path / "transformer")
    with pytest.raises(AssertionError, match=message):
        train(published_as(recipe).store.url, tmp_path / "lora", "--model", tmp_path, *options)


def test_the_wrapped_model_is_freed_before_the_process_group_ends(published_as, tmp_path, monkeypatch):
    """In the other order a rank may hang as it exits, though only now and then."""
    wrappers, alive = weakref.WeakSet(), []

    def wrap(accelerator, model, **_):
        wrappers.add(wrapper := torch.nn.DataParallel(model))
        accelerator._models.append(wrapper)
        return wrapper

    monkeypatch.setattr(Accelerator, "prepare_model", wrap)
    monkeypatch.setattr(Accelerator, "end_training", lambda _: alive.append(len(wrappers)))
    train(published_as("wan-2.1").store.url, tmp_path, "--tiny", "--steps", 1)
    assert alive == [0]


@pytest.mark.services
def test_two_ranks_under_torchrun_resume_exactly(published_as, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def torchrun(folder, steps):
        ranks = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", servers.free_port()]
        job = [SCRIPT, published_as("wan-2.1-i2v").store.url, folder, *QUICK, "--tiny", "--steps", steps]
        command = [sys.executable, "-m", "torch.distributed.run", *ranks, *job]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return torch.load(folder / "checkpoint.pt", weights_only=True)

    assert torchrun(tmp_path, 1)["loader"]["world_size"] == 2
    unbroken, resumed = torchrun(tmp_path / "unbroken", 3), torchrun(tmp_path, 3)
    torch.testing.assert_close(resumed["lora"], unbroken["lora"], atol=0, rtol=0)
