"""LTX-2's sound, and what its checkpoints differ in. test_families.py holds its tensors to the pipeline."""

import json
import shutil

import av
import numpy as np
import pytest
import torch

import latentprep
from latentprep.encoders.ltx_2 import video as video_vae
from latentprep.encoders.ltx_2.audio import log_mel, trial_sounds
from latentprep.encoders.ltx_2.text import gemma_tokenizer
from latentprep.media.resampling import resampled
from latentprep.recipes.tiny import ltx_2
from latentprep.schema.errors import SettingsError
from tests.support import hub, pipelines, reference
from tests.support import single_files as files
from tests.support.clips import damage_sound, noise, write_clip_with_sound
from tests.support.project import tensor_of
from tests.support.recipes import with_recipe


@pytest.fixture
def project(project, tiny_checkpoints):
    video = {"sizes": "64x32", "frames": 9, "fps": 24}
    return project.set(recipe="ltx-2", checkpoint=str(tiny_checkpoints("ltx-2")), video=video)


def add_with_sound(project, name, frames, sound, rate=16_000, **options):
    project.caption(name.partition(".")[0], "A clip.")
    return write_clip_with_sound(project.source / name, frames, sound.astype(np.float32), rate, **options)


@pytest.mark.parametrize("samples", [667, 8000, 7999])
def test_the_mel_is_that_of_an_independent_implementation(samples):
    sound = np.ascontiguousarray(trial_sounds(False, None)[0][:, :samples])
    assert log_mel(sound).shape == (2, samples // 160 + 1, 64)
    torch.testing.assert_close(log_mel(sound), pipelines.log_mel(sound), rtol=0, atol=1e-5)


def test_resampling_and_the_mel_give_what_torchaudio_gave():
    """Recorded from torchaudio 2.11's `resample` and `MelSpectrogram`, with the settings of Lightricks' trainer."""
    sound = np.random.default_rng(0).uniform(-1, 1, (2, 11_025)).astype(np.float32)
    recorded = [
        [-1.8068, -0.6591, -0.7912, -1.1479, -1.3616],
        [-0.6235, -0.7569, -0.9096, -1.2887, -1.1854],
        [-0.9568, -0.8167, -1.0350, -1.4608, -1.4291],
    ]
    found = log_mel(resampled(sound, 44_100, 16_000, 4000))[1, ::12][:, [0, 21, 42, 62, 63]]
    torch.testing.assert_close(found, torch.tensor(recorded), rtol=0, atol=1e-4)


def test_one_frame_at_a_high_rate_has_less_sound_than_a_window_and_still_gets_a_latent(project):
    add_with_sound(project, "a.mov", noise(0, 9, 64, 32), np.ones((2, 8000)))
    project.set(video={"sizes": "64x32", "frames": 1, "fps": 60}).run()
    assert [row["audio_latent_shape"] for row in project.rows().values()] == [[2, 1, 16]]


def test_a_flash_and_a_click_at_one_instant_are_stored_at_one_time(project):
    """Both VAEs are causal, so each latent first differs from that of a dark and silent clip where the event is."""
    frames, sound = np.zeros((100, 32, 64, 3), np.uint8), np.zeros((1, 4 * 44_100))
    late = {"rate": 44_100, "fps": 25, "time_of": lambda seconds: seconds + 0.5}  # the sound starts after the picture
    add_with_sound(project, "dark.mkv", frames, sound, **late)
    frames[75], sound[0, round(2.5 * 44_100)] = 255, 1  # at 3 s
    add_with_sound(project, "event.mkv", frames, sound, **late)
    project.set(video={"sizes": "64x32", "frames": 49, "fps": 24.5, "clips": "all"}).run()
    dark, event = (project.rows()[f"{name}.mkv@2000#0"] for name in ("dark", "event"))
    video, audio = (
        int(
            (tensor_of(event, column) - tensor_of(dark, column))
            .transpose(0, 1)
            .flatten(1)
            .abs()
            .amax(1)
            .gt(1e-4)
            .nonzero()[0]
        )
        for column in ("vae_latent", "audio_latent")
    )
    # One second in is frame 25, of latent frame 4. Step 25 ends on it, and step 24 ends 40 ms before, out of its reach.
    assert (video, audio) == (4, 25)


@torch.no_grad()
def test_a_clip_without_sound_gets_the_latent_of_silence_and_a_warning(project, tiny_checkpoints):
    project.add("mute", frames=9, width=64)
    add_with_sound(project, "quiet.mov", noise(0, 9, 64, 32), np.zeros((2, 6000)))
    for kind in ("refresh", "backfill"):
        assert [(each.file_name, each.reason) for each in project.run(kind=kind).warnings] == [("mute.mp4", "no_sound")]
    vae = pipelines.Ltx(tiny_checkpoints("ltx-2")).pipeline.audio_vae
    silence = vae.encode(torch.full((1, 2, 38, 64), 1e-5).log()).latent_dist.mode()[0]
    assert reference.error(tensor_of(project.rows()["mute.mp4@0#0"], "audio_latent"), silence) < 1e-5


def test_a_damaged_track_is_rejected_here_and_is_harmless_to_another_recipe(project, tiny_checkpoints):
    for name in ("whole.mp4", "damaged.mp4"):
        path = add_with_sound(project, name, noise(name, 9, 64, 32), trial_sounds(False, None)[0], codec="aac")
    damage_sound(path)
    with av.open(path) as container, pytest.raises(av.FFmpegError):
        list(container.decode(audio=0))
    report = project.set(max_rejected=0.5).run()
    assert ([(each.file_name, each.reason) for each in report.rejected], report.rows) == (
        [("damaged.mp4", "bad_sound")],
        1,
    )
    report = project.set(recipe="wan-2.2", checkpoint=str(tiny_checkpoints("wan-2.2"))).run()
    assert (report.rejected, report.warnings, report.rows) == ([], [], 2)


@torch.no_grad()
def test_a_padded_batch_gives_the_transformer_what_the_pipeline_does(project, tmp_path):
    ltx_2.write(tmp_path / "2.3", 0, per_modality=True)
    with_recipe(project, "ltx-2", tmp_path / "2.3").caption("b", "A longer caption than the others have.")
    project.run()
    (batch,), theirs = (
        latentprep.dataloader(project.store.url, batch_size=3, text_length=1024),
        pipelines.Ltx(tmp_path / "2.3"),
    )
    assert "text_embedding" not in batch
    _, expected = theirs.text(batch["caption_text"][1])
    for modality, its_own in zip(("video", "audio"), expected, strict=True):
        connector, mask = (
            getattr(theirs.pipeline.connectors, f"{modality}_connector"),
            batch[f"{modality}_text_attention_mask"],
        )
        found, _ = connector(batch[f"{modality}_text_embedding"], (mask[:, None, None] - 1) * 1e9)
        assert reference.error(found[1:2], its_own) < 1e-4


def test_a_side_of_480_is_decoded_although_diffusers_tiles_would_leave_one_row_to_reflect(tiny_checkpoints, tmp_path):
    file = shutil.copytree(tiny_checkpoints("ltx-2") / "vae", tmp_path / "vae") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"decoder_spatial_padding_mode": "reflect"}))  # as in 2.0
    decode = video_vae.decoder(tmp_path, torch.float32, torch.device("cpu"))
    assert decode(torch.zeros(16, 1, 15, 17)).shape == (1, 480, 544, 3)


def test_a_tokenizer_that_adds_no_bos_is_given_one(tiny_checkpoints, tmp_path):
    file = shutil.copytree(tiny_checkpoints("ltx-2") / "tokenizer", tmp_path / "tokenizer") / "tokenizer.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"post_processor": None}))
    with_its_own, without = (gemma_tokenizer(folder) for folder in (tiny_checkpoints("ltx-2"), tmp_path))
    assert without(["", "A"]).input_ids == with_its_own(["", "A"]).input_ids == [[2], [2, 32]]


def test_the_means_are_read_from_the_hub_without_keeping_the_weights(project, monkeypatch):
    folder = with_recipe(project, "ltx-2", project.settings["checkpoint"]).own_checkpoint()
    weights = {name: weight.bfloat16() for name, weight in files.weights_in(folder / "vae").items()}
    files.save(folder / "vae/diffusion_pytorch_model.safetensors", weights)
    with hub.serve(folder) as (endpoint, _):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")
        assert project.set(checkpoint="owner/model").attempt(dry_run=True).rows == 3
        assert not list(project.folder.glob("hub-cache/**/*.safetensors"))
        project.run()
    assert latentprep.dataloader(project.store.url).latents_std == tuple(weights["latents_std"].tolist())


def test_the_second_copy_of_gemma_in_lightricks_checkpoint_is_never_read(project, monkeypatch):
    folder = with_recipe(project, "ltx-2", project.settings["checkpoint"]).own_checkpoint()
    (folder / "text_encoder/diffusion_pytorch_model-00001-of-00012.safetensors").write_text("not downloaded whole")
    project.run()
    (folder / "text_encoder/diffusion_pytorch_model.safetensors.index.json").write_text("{}")
    with hub.serve(folder) as (endpoint, downloads):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")
        assert not project.set(checkpoint="owner/model").run().changed
    assert [name for name in downloads if name.startswith("text_encoder/diffusion")] == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "connectors"), "has no connectors/config.json"),
        (lambda folder: next(folder.glob("vae/*.safetensors")).write_text("cut"), "safetensors cannot be read"),
        (lambda folder: files.save(next(folder.glob("audio_vae/*.safetensors")), {}), "has no weight latents_mean"),
    ],
)
def test_a_checkpoint_that_lacks_a_part_is_refused_before_any_work(project, damage, message):
    damage(with_recipe(project, "ltx-2", project.settings["checkpoint"]).own_checkpoint())
    with pytest.raises(SettingsError, match=message):
        project.attempt(dry_run=True)
