"""What Wan's recipes share, and what image to video adds."""

import pytest
import torch

import latentprep
from latentprep.schema.errors import SettingsError
from latentprep.schema.progress import Progress
from latentprep.upkeep.pull import pull
from tests.support import fastvideo
from tests.support.project import tensor_of
from tests.support.recipes import with_recipe


@pytest.mark.parametrize("kind", ["refresh", "backfill"])
def test_each_step_along_the_family_encodes_only_what_is_new(project, tiny_checkpoints, calls, kind):
    with_recipe(project, "wan-2.1", tiny_checkpoints("wan-2.1")).run()
    calls.take()
    steps = {"wan-2.2": {}, "wan-2.2-i2v": {"condition": 3}, "wan-2.1-i2v": {"clip": 3}}
    for recipe, work in steps.items():
        report = project.set(recipe=recipe, checkpoint=str(tiny_checkpoints(recipe))).run(kind=kind)
        assert (report.recipe, report.changed, calls.take(), project.problems()) == (recipe, True, work, [])


def test_the_5b_model_keeps_the_text_and_needs_its_own_latents(project, tiny_checkpoints, calls):
    with_recipe(project, "wan-2.2", tiny_checkpoints("wan-2.2")).set(video={"sizes": "64x32", "frames": 5, "fps": 24})
    project.run()
    calls.take()
    project.set(recipe="wan-2.2-ti2v-5b", checkpoint=str(tiny_checkpoints("wan-2.2-ti2v-5b"))).run()
    assert calls.take() == {"vae": 3}
    assert {tuple(row["vae_latent_shape"]) for row in project.rows().values()} == {(48, 2, 2, 4)}


def test_the_condition_follows_the_length_but_not_the_rate(project, tiny_checkpoints, calls):
    project.add("a", frames=18)
    project.set(recipe="wan-2.2-i2v", checkpoint=str(tiny_checkpoints("wan-2.2-i2v")))
    for frames, fps, work in [(5, 24, {"vae", "umt5", "condition"}), (5, 12, {"vae"}), (9, 12, {"vae", "condition"})]:
        project.set(video={"sizes": "48x32", "frames": frames, "fps": fps}).run()
        assert calls.take().keys() == work


def test_each_window_is_conditioned_on_its_own_first_frame(project, tiny_checkpoints):
    project.add("a", frames=10)
    project.set(recipe="wan-2.2-i2v", checkpoint=str(tiny_checkpoints("wan-2.2-i2v")))
    project.set(video={"sizes": "48x32", "frames": 5, "fps": 24, "clips": "all"}).run()
    (batch,) = latentprep.dataloader(project.store.url, batch_size=2, normalize=True)
    first_frames = batch["first_frame_latent"][:, :, 0]
    torch.testing.assert_close(first_frames, batch["vae_latent"][:, :, 0])
    assert not first_frames[0].allclose(first_frames[1], atol=1e-3)


@pytest.mark.parametrize("recipe", ["wan-2.1-i2v", "wan-2.2-i2v"])
def test_fastvideos_loader_reads_the_rows_with_its_own_i2v_schema(project, tiny_checkpoints, recipe):
    with_recipe(project, recipe, tiny_checkpoints(recipe)).run()
    pull(project.store, project.folder / "pulled", None, Progress())
    schema = fastvideo.load("dataloader.schema").pyarrow_schema_i2v
    dataset = fastvideo.load("parquet_dataset_map_style").LatentsParquetMapStyleDataset(
        str(project.folder / "pulled"), 3, schema, text_padding_length=512
    )
    theirs, rows = dataset.__getitems__([0, 1, 2]), project.rows()
    in_order = [rows[info["id"]] for info in theirs["info_list"]]
    assert set(in_order[0]) <= set(schema.names)
    columns = ["vae_latent", "first_frame_latent", *["clip_feature"] * (recipe == "wan-2.1-i2v")]
    assert all(theirs[name].equal(torch.stack([tensor_of(row, name) for row in in_order])) for name in columns)
    assert theirs["first_frame_latent"].shape == theirs["vae_latent"].shape == (3, 16, 2, 4, 6)
    assert theirs["text_embedding"].equal(latentprep.collate(in_order, text_length=512)["text_embedding"])


@pytest.mark.parametrize(
    ("recipe", "other", "advice"),
    [
        ("wan-2.2", "wan-2.2-ti2v-5b", "use `recipe: wan-2.2-ti2v-5b`"),
        ("wan-2.2-ti2v-5b", "wan-2.2", "use `recipe: wan-2.2`"),
    ],
)
def test_the_other_wans_vae_is_refused_before_any_work(project, tiny_checkpoints, recipe, other, advice):
    with pytest.raises(SettingsError, match=advice):
        with_recipe(project, recipe, tiny_checkpoints(other)).attempt(dry_run=True)


@pytest.mark.parametrize(
    ("recipe", "video", "message"),
    [("wan-2.2-ti2v-5b", {"sizes": "1280x720"}, "multiples of 32"), ("ltx-2", {"frames": 45}, "not 8k.1.*41 or 49")],
)
def test_a_size_or_length_that_the_model_cannot_take_is_refused(project, recipe, video, message):
    with pytest.raises(SettingsError, match=message):
        project.set(recipe=recipe, video=video).attempt(dry_run=True)
