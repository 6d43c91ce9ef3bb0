import json

import pytest
import torch
from diffusers import AutoencoderKLWan, WanPipeline
from transformers import AutoTokenizer, UMT5EncoderModel

import latentprep
from latentprep.formats.fastvideo import T2V
from latentprep.recipes.dataset import Dataset
from latentprep.schema.columns import arrow_schema
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.upkeep.pull import pull
from tests.support import fastvideo, reference
from tests.support.project import Project, tensor_of
from tests.support.recipes import with_recipe

# The last needs ftfy, and the one before is cut off.
CAPTIONS = {1: "", 5: " A  cat\n&amp;amp; a 猫. ", 9: "Far too long. " * 60, 17: "A cafÃ©."}


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_checkpoints):
    project = Project(tmp_path_factory.mktemp("wan"), tiny_checkpoints("wan-2.1"))
    project.clips = {length: project.add(str(length), caption, frames=length) for length, caption in CAPTIONS.items()}
    project.report = project.set(recipe="wan-2.1", video={"sizes": "48x32", "frames": list(CAPTIONS), "fps": 24}).run()
    return project


@pytest.mark.parametrize("length", CAPTIONS)
@torch.no_grad()
def test_stored_tensors_match_diffusers(built, length):
    checkpoint, row = built.settings["checkpoint"], built.rows()[f"{length}.mp4@0#0"]
    vae = AutoencoderKLWan.from_pretrained(checkpoint, subfolder="vae")
    pixels = torch.from_numpy(built.clips[length]).permute(3, 0, 1, 2)[None] / 127.5 - 1
    assert reference.error(tensor_of(row, "vae_latent"), vae.encode(pixels).latent_dist.mode()[0]) < 1e-4

    tokenizer = AutoTokenizer.from_pretrained(checkpoint, subfolder="tokenizer")
    pipeline = WanPipeline(tokenizer, UMT5EncoderModel.from_pretrained(checkpoint, subfolder="text_encoder"), vae, None)
    expected, _ = pipeline.encode_prompt(CAPTIONS[length], do_classifier_free_guidance=False, max_sequence_length=512)
    assert reference.error(latentprep.collate([row], text_length=512)["text_embedding"], expected) < 1e-4


def test_captions_are_cleaned_and_cut_for_the_encoder_but_stored_as_they_are(built):
    rows = {row["num_frames"]: row for row in built.rows().values()}
    # A token for each character, one in front and one to end.
    tokens = {1: 1, 5: len("A cat & a 猫.") + 2, 9: 512, 17: len("A café.") + 2}
    assert {length: row["text_embedding_shape"][0] for length, row in rows.items()} == tokens
    assert rows[17]["caption"] == CAPTIONS[17]
    assert [w.file_name for w in built.report.warnings if w.reason == "caption_truncated"] == ["9.mp4"]


def test_fastvideos_loader_reads_it_with_its_stock_schema(built, tmp_path):
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    assert schema.equals(arrow_schema(T2V))
    pull(built.store, tmp_path / "pulled", None, Progress())
    dataset = fastvideo.load("parquet_dataset_map_style").LatentsParquetMapStyleDataset(
        str(tmp_path / "pulled"), 1, schema, text_padding_length=512
    )
    rows = built.rows()
    batches = [dataset.__getitems__([index]) for index in range(len(rows))]
    assert sorted(batch["info_list"][0]["id"] for batch in batches) == sorted(rows)
    for theirs in batches:
        row = rows[theirs["info_list"][0]["id"]]
        assert list(row) == schema.names
        ours = latentprep.collate([row], text_length=512)
        assert all(theirs[key].equal(ours[key]) for key in ("vae_latent", "text_embedding", "text_attention_mask"))


def test_it_has_wans_defaults_and_tells_a_trainer_how_to_standardise(built, tmp_path):
    dataset = Dataset.parse({"name": "w", "source": "a", "output": "b", "recipe": "wan-2.1"}, tmp_path)
    video = dataset.recipe.with_defaults(dataset.video)
    assert (dataset.recipe.sizes_named(*video.sizes), video.frames, video.fps) == (((832, 480), (480, 832)), (81,), 16)
    loader, config = (
        latentprep.dataloader(built.store.url),
        AutoencoderKLWan.load_config(f"{built.settings['checkpoint']}/vae"),
    )
    assert (list(loader.latents_mean), list(loader.latents_std)) == (config["latents_mean"], config["latents_std"])


def test_wan_22s_vae_is_refused_before_any_work(project, tiny_checkpoints):
    config = with_recipe(project, "wan-2.1", tiny_checkpoints("wan-2.1")).own_checkpoint() / "vae/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"patch_size": 2}))
    with pytest.raises(SettingsError, match=r"is Wan 2\.2's"):
        project.attempt(dry_run=True)


def test_a_backfill_to_wan_drops_the_warnings_about_quotes(project, tiny_checkpoints):
    project.add("a", 'A 5" cat.')
    assert [warning.reason for warning in project.run().warnings] == ["unbalanced_quotes"]
    project.set(recipe="wan-2.1", checkpoint=str(tiny_checkpoints("wan-2.1")))
    assert project.run(kind="backfill").warnings == []
