"""A dataset of ours follows its dataset file, and computes only what is missing."""

from dataclasses import replace

import pytest
import torch

from latentprep import recipes
from latentprep.schema.errors import SettingsError
from tests.support.project import tensor_of


@pytest.fixture
def built(project, calls):
    project.add_three().run()
    calls.take()
    return project


def test_bfloat16_and_back_rewrites_the_shards_with_no_encoder_and_no_source(built, calls):
    built.source.rename(built.folder / "gone")
    built.source.mkdir()
    (built.source / "metadata.parquet").write_text("Nothing to import.")
    built.set(storage_dtype="bfloat16").run(kind="backfill")
    for name, row in built.rows(2).items():
        for column in ("vae_latent", "text_embedding", "text_embedding_2"):
            assert row[f"{column}_dtype"] == "bfloat16"
            assert tensor_of(row, column).equal(tensor_of(built.rows(1)[name], column).to(torch.bfloat16))
    built.set(storage_dtype="float32").run(kind="backfill")
    assert (calls.take(), built.problems(2)) == ({}, [])
    assert built.versions.get(3).shards == built.versions.get(1).shards


def test_a_recipe_that_gains_an_encoder_runs_only_that(project, calls, monkeypatch):
    recipe = recipes.get_recipe(recipes.DEFAULT_RECIPE)
    with monkeypatch.context() as patch:
        patch.setitem(recipes.RECIPES, recipe.name, replace(recipe, encoders=recipe.encoders[:2]))
        project.add_three().run()
    assert calls.take() == {"vae": 3, "qwen": 3}
    project.run(kind="backfill")
    assert calls.take() == {"byt5": 2}
    old, new = (project.rows(number)["a.mp4@0#0"] for number in (1, 2))
    assert (len(old), len(new), old.items() <= new.items()) == (15, 18, True)
    project.assert_as_from_scratch()


def test_a_backfill_keeps_the_versions_samples_whatever_the_source_holds_now(built, calls):
    built.add("d")
    built.caption("b", "Edited.")
    built.set(precision={"vae": "float32", "qwen": "bfloat16"}).run(kind="backfill")
    assert (calls.take(), built.versions.get().kind) == ({"qwen": 3}, "backfill")
    assert [row["caption"] for row in built.rows(2).values()] == [row["caption"] for row in built.rows(1).values()]
    assert built.run(kind="backfill").changed is False


def test_after_a_backfill_scheduled_runs_go_on(built):
    built.set(precision={"vae": "float32", "qwen": "bfloat16"})
    assert "qwen" in built.attempt(unattended=True).error
    built.run(kind="backfill")
    assert built.run(unattended=True).changed is False


@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_a_backfill_that_lacks_pixels_names_the_rows_and_publishes_nothing(built, fate):
    built.remove("b") if fate == "removed" else built.add("b", seed="other")
    error = built.set(video={"sizes": ["32x32"], "frames": [5]}).attempt(kind="backfill").error
    assert error.endswith("The rows: b.mp4@0#0")
    assert built.versions.numbers() == [1]


def test_a_backfill_goes_through_the_checks(built, monkeypatch):
    from latentprep.formats.fastvideo import collator

    collate = collator.collate
    monkeypatch.setattr(collator, "collate", lambda *given: collate(*given, cfg_rate=1))
    assert "check_collator failed" in built.set(storage_dtype="bfloat16").attempt(kind="backfill").error
    assert built.versions.numbers() == [1]


def test_there_must_be_something_to_backfill(project):
    with pytest.raises(SettingsError, match="no version to backfill"):
        project.add_three().run(kind="backfill")
