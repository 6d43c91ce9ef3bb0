import pytest
import torch
from diffusers import AutoencoderKLHunyuanVideo15
from diffusers import HunyuanVideo15ImageToVideoPipeline as Pipeline
from diffusers.pipelines.hunyuan_video1_5.image_processor import HunyuanVideo15ImageProcessor
from PIL import Image
from transformers import SiglipImageProcessorPil, SiglipVisionModel

import latentprep
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.store import shards
from latentprep.upkeep.pull import pull
from tests.support import reference
from tests.support.image_rows import edit_json
from tests.support.project import tensor_of

I2V = "hunyuan-video-1.5-i2v"


@pytest.fixture
def i2v(tiny_checkpoints):
    return {"recipe": I2V, "checkpoint": str(tiny_checkpoints(I2V))}


@torch.no_grad()
def test_each_windows_conditions_match_diffusers_on_its_first_frame(project, i2v):
    frames, checkpoint = project.add("a", frames=18), i2v["checkpoint"]
    project.set(**i2v, video={"sizes": "48x32", "frames": 9, "clips": "all"}).run()
    vae = AutoencoderKLHunyuanVideo15.from_pretrained(checkpoint, subfolder="vae")
    model = SiglipVisionModel.from_pretrained(checkpoint, subfolder="image_encoder")
    processor = SiglipImageProcessorPil.from_pretrained(checkpoint, subfolder="feature_extractor")
    batch = latentprep.collate(list(project.rows().values()))
    assert batch["clip_feature"].shape == (2, 9, 32)
    for position, image in enumerate(map(Image.fromarray, frames[::9])):
        embeds = Pipeline._get_image_embeds(model, processor, image, "cpu")[0]
        latent = Pipeline._get_image_latents(vae, HunyuanVideo15ImageProcessor(), image, 32, 48, "cpu")[0]
        assert reference.error(batch["clip_feature"][position], embeds) < 1e-4
        assert reference.error(batch["first_frame_latent"][position] * vae.config.scaling_factor, latent) < 1e-4


def test_the_backfill_from_text_to_video_runs_siglip_and_nothing_else(project, i2v, calls):
    project.add_three().run()
    calls.take()
    # Two uploads of the same model differ in such notes.
    edit_json(project.set(**i2v).own_checkpoint() / "vae/config.json", lambda c: c.update(_name_or_path="i2v/vae"))
    assert "siglip" in project.attempt(unattended=True).error
    project.run(kind="backfill")
    assert (calls.take(), project.problems(1), project.problems(2)) == ({"siglip": 3}, [], [])
    for name, row in project.rows(1).items():
        assert row.items() < project.rows(2)[name].items()
    old, new = (next(iter(latentprep.dataloader(project.store.url, version=number))) for number in (1, 2))
    assert new.keys() - old.keys() == {"clip_feature", "first_frame_latent"}

    project.set(video=project.settings["video"] | {"frames": [5], "fps": 23}).run()
    assert calls.take() == {"vae": 3}  # the first frames are the same


def test_a_text_to_video_checkpoint_is_refused_with_the_name_of_the_right_one(project):
    with pytest.raises(SettingsError, match=r"has no image_encoder/config.json.*480p_i2v"):
        project.add_three().set(recipe=I2V).run()


def test_imported_rows_have_no_first_frame_to_give(project, i2v):
    project.add_three().run()
    pull(project.store, project.folder / "theirs", None, Progress())
    report = project.set(**i2v, source="theirs", output=str(project.folder / "new")).attempt(kind="backfill")
    assert "imported without their videos, which siglip needs" in report.error


def test_a_first_frame_that_is_not_the_clips_stops_the_publish(project, i2v, monkeypatch):
    def last_frame(row):
        return row | {"first_frame_latent_bytes": tensor_of(row, "vae_latent")[:, -1:].contiguous().numpy().tobytes()}

    write = shards.write_rows
    monkeypatch.setattr(shards, "write_rows", lambda path, columns, rows: write(path, columns, map(last_frame, rows)))
    assert "first_frame_latent is not the first frame" in project.add_three().set(**i2v).attempt().error
