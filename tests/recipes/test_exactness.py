"""What ends up in the shards, against diffusers' own code."""

import json

import pytest
import torch

import latentprep
from latentprep.local_airflow.footage import bunny
from tests.support import reference
from tests.support.project import Project, tensor_of

LENGTHS = [1, 5, 17, 33]


@pytest.fixture(scope="module")
def built(tmp_path_factory, checkpoint):
    project = Project(tmp_path_factory.mktemp("exact"), checkpoint)
    clips = {length: project.add(str(length), frames=length) for length in LENGTHS}
    lines = [{"path": f"{length}.mp4", "caption": reference.CAPTIONS} for length in LENGTHS]
    (project.source / "m.jsonl").write_text("\n".join(map(json.dumps, lines)))
    project.set(source="clips/m.jsonl", video={"sizes": ["48x32"], "frames": LENGTHS}).run()
    return clips, project.rows()


@pytest.mark.parametrize("length", LENGTHS)
def test_stored_latent_matches_diffusers(built, checkpoint, length):
    clips, rows = built
    row = rows[f"{length}.mp4@0#0"]
    assert (row["width"], row["height"], row["num_frames"], row["duration_sec"]) == (48, 32, length, length / 24)
    assert row["vae_latent_shape"] == [32, (length - 1) // 4 + 1, 2, 3]
    assert reference.error(tensor_of(row, "vae_latent"), reference.latent(checkpoint, clips[length])) < 1e-4


@pytest.mark.parametrize("index", range(len(reference.CAPTIONS)))
def test_stored_text_matches_diffusers(built, checkpoint, index):
    row, caption = built[1][f"5.mp4@0#{index}"], reference.CAPTIONS[index]
    assert row["caption"] == caption
    assert reference.error(tensor_of(row, "text_embedding"), reference.qwen(checkpoint, caption)) < 1e-4
    assert reference.error(tensor_of(row, "text_embedding_2"), reference.byt5(checkpoint, caption)) < 1e-4


def test_no_quotes_is_empty_at_the_checkpoints_width_and_long_text_is_cut(built):
    plain, long = built[1]["5.mp4@0#1"], built[1]["5.mp4@0#5"]
    assert (plain["text_embedding_2_bytes"], plain["text_embedding_2_shape"]) == (b"", [0, 48])
    assert (long["text_embedding_shape"], long["text_embedding_2_shape"]) == ([1000, 64], [256, 48])


def test_real_footage_matches_diffusers_on_what_read_clip_returns(project, checkpoint):
    (project.source / "bunny.mp4").symlink_to(bunny())
    project.caption("bunny", "A rabbit.")
    project.set(video={"sizes": ["112x64"], "frames": [17]}).run()
    frames = latentprep.read_clip(bunny(), width=112, height=64, num_frames=17, fps=24)
    found = tensor_of(project.rows()["bunny.mp4@0#0"], "vae_latent")
    assert reference.error(found, reference.latent(checkpoint, frames)) < 1e-4


def test_auto_precision_computes_in_16_bits_and_stores_float32(project, checkpoint):
    frames = project.add("a", 'Says "hi".')
    project.set(precision="auto").run()
    row, used = project.rows()["a.mp4@0#0"], project.versions.get().made_with.encoders
    assert {name: u.precision for name, u in used.items()} == {"vae": "float16", "qwen": "bfloat16", "byt5": "float32"}
    latent, text = tensor_of(row, "vae_latent"), tensor_of(row, "text_embedding")
    assert latent.dtype == text.dtype == torch.float32
    assert latent.equal(latent.half().float())
    assert text.equal(text.bfloat16().float())
    assert reference.error(latent, reference.latent(checkpoint, frames)) < 1e-2
