"""A recipe that the core has never heard of goes from source to loader."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import latentprep
from latentprep.recipes import RECIPES
from latentprep.store.features import Features
from tests.support import toy
from tests.support.clips import noise, write_clip_with_sound
from tests.support.project import flip_bit, tensor_of

CAPTIONS = {"a": "Short.", "b": "A caption that is longer than the model reads."}
SAMPLES = 5 * toy.RATE // 24


@pytest.fixture
def project(toy_project):
    toy_project.clips = {}
    for seed, (name, caption) in enumerate(CAPTIONS.items()):
        frames, sound = noise(name), np.random.default_rng(seed).uniform(-1, 1, (1, toy.RATE)).astype(np.float32)
        write_clip_with_sound(toy_project.source / f"{name}.mov", frames, sound, toy.RATE)
        toy_project.caption(name, caption)
        toy_project.clips[f"{name}.mov"] = frames, torch.from_numpy(sound[0, :SAMPLES]).reshape(-1, toy.HOP)
    return toy_project


@pytest.fixture
def weights(tiny_checkpoints):
    return {name: toy.weight_of(tiny_checkpoints("toy"), name) for name in ("vae", "sound", "text")}


def test_sound_two_outputs_and_untrimmed_text_reach_the_loader(project, weights, calls):
    report = project.run()
    assert report.encoded == calls.take() == {"vae": 2, "sound": 2, "padded": 2, "prompted": 2}
    (batch,) = latentprep.dataloader(project.store.url, batch_size=2)
    for at, info in enumerate(batch["info_list"]):
        frames, hops = project.clips[info["file_name"]]
        assert batch["vae_latent"][at].equal((toy.pooled(frames) @ weights["vae"]).permute(3, 0, 1, 2))
        assert batch["sound_latent"][at].equal((hops @ weights["sound"]).T)
        assert batch["loudness"][at].equal(hops.square().mean(1).sqrt())
        padded = info["caption"].encode().ljust(toy.TEXT_LENGTH, b"\0")[: toy.TEXT_LENGTH]
        assert batch["text_embedding"][at].equal(weights["text"][list(padded)])
        assert batch["prompted_mask"][at].sum() == len(f"Describe: {info['caption']}\0")
    assert ("text_attention_mask" in batch, project.problems()) == (False, [])


def test_a_text_length_crops_only_the_text_that_has_a_mask(project):
    project.run()
    batch = latentprep.collate(list(project.rows().values()), text_length=3)
    assert (batch["prompted"].shape[1], batch["text_embedding"].shape[1]) == (3, toy.TEXT_LENGTH)


def test_dropout_follows_each_outputs_own_rule(project, weights):
    project.run()
    kept, dropped = (
        next(iter(latentprep.dataloader(project.store.url, batch_size=2, cfg_rate=rate, empty_caption=True)))
        for rate in (0, 1)
    )
    assert dropped["text_embedding"].equal(weights["text"][0].expand(2, toy.TEXT_LENGTH, -1))
    assert [dropped[name].equal(kept[name]) for name in ("prompted", "sound_latent", "loudness")] == [True] * 3


def test_each_latent_has_its_own_normalisation(project):
    project.run()
    made_with = project.versions.get().made_with
    others = {column: latents.scaling_factor for column, latents in made_with.other_latents.items()}
    assert (made_with.latents.scaling_factor, others) == (0.5, {"sound_latent": 0.75})


def test_two_encoders_on_the_same_weights_share_no_feature(project, calls):
    project.run()
    sample = project.samples()[0]
    (one, same_input), (other, its_input) = (sample.features[name].split("/") for name in ("padded", "prompted"))
    assert (same_input, one != other, calls.take()["prompted"]) == (its_input, True, 2)
    features = {slot: Features(project.store).read(name) for slot, name in sample.features.items()}
    assert not features["padded"][:5].equal(features["prompted"][:5])


def with_encoders(monkeypatch, **changed):
    encoders = tuple(changed.get(spec.name, spec) for spec in toy.TOY.encoders)
    monkeypatch.setitem(RECIPES, "toy", replace(toy.TOY, encoders=encoders))


@pytest.mark.parametrize("change", [{"parameters": {"length": toy.TEXT_LENGTH, "template": "A {}"}}, {"network": "b"}])
def test_reading_the_same_weights_in_another_way_encodes_again(project, calls, monkeypatch, change):
    project.run()
    calls.take()
    with_encoders(monkeypatch, padded=replace(toy.PADDED_TEXT, **change))
    project.run()
    assert calls.take() == {"padded": 2}


def test_outputs_in_another_order_are_not_taken_for_each_other(project, monkeypatch):
    project.run()
    with_encoders(monkeypatch, sound=replace(toy.SOUND, outputs=toy.SOUND.outputs[::-1]))
    project.run()
    assert project.rows(2) == project.rows(1)


def test_an_input_is_rejected_if_an_output_that_was_added_later_cannot_be_made(project, calls, monkeypatch):
    with_encoders(monkeypatch, sound=replace(toy.SOUND, outputs=toy.SOUND.outputs[:1]))
    project.run()
    with_encoders(monkeypatch)
    calls.tamper = lambda name, given, result: result | {"loudness": result["loudness"] * torch.nan}
    assert "Every input was rejected (2 not_finite)" in project.attempt().error


def test_a_lost_second_output_runs_its_encoder_once_more_and_no_other(project, calls):
    project.set(storage_dtype="bfloat16").run()  # so that no row holds it
    before = project.rows()
    feature = project.samples()[0].features["sound:loudness"]
    flip_bit(project.store, f"features/{feature}.safetensors")
    calls.take()
    project.set(storage_dtype="float32").run(kind="backfill")
    assert calls.take() == {"sound": 1}
    for name, row in project.rows().items():
        assert tensor_of(row, "loudness").bfloat16().equal(tensor_of(before[name], "loudness"))


def test_a_new_size_leaves_the_sound_alone_and_a_new_length_does_not(project, calls):
    project.run()
    calls.take()
    project.set(video={"sizes": ["32x32"]}).run()
    assert calls.take() == {"vae": 2}
    project.set(video={"sizes": ["32x32"], "frames": [1]}).run()
    assert calls.take() == {"vae": 2, "sound": 2}
