"""A row that holds a feature without loss is as good as the feature."""

import json
import os
import shutil
from itertools import count

import pytest
import torch

from latentprep.recipes import RECIPES, rows_of
from latentprep.recipes.held import exact_encoders
from latentprep.schema.samples import encoder_of
from latentprep.store.features import Features
from latentprep.store.leases import RunLease
from latentprep.store.soundness import Soundness
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import rollback
from tests.support.faults import Stopped, Stopping
from tests.support.image_project import as_image_project
from tests.support.project import flip_bit
from tests.support.recipes import with_recipe

DROP, DROP_KEEPING_TWO, TIDY = Policy(1, 0, 0, True), Policy(2, 0, 0, True), Policy(1, 0, 0)


@pytest.fixture
def built(project, calls):
    project.add_three().run()
    calls.take()
    return project


@pytest.fixture
def dropped(built):
    assert cleanup(built.store, DROP, delete=True).dropped.files == 8  # three latents, three captions, two quotes
    return built


def assert_nothing_is_lost(project, calls):
    """Writing every row again, in full precision, takes no encoder and gives a build from scratch."""
    calls.take()
    project.set(storage_dtype="float32", shard_size=1).run()
    assert calls.take() == {}
    project.assert_as_from_scratch()


def test_the_store_shrinks_to_its_shards_and_a_caption_edit_still_runs_no_vae(project, calls):
    for number in range(4):
        project.add(f"clip{number}", f"Clip {number}. " * 40, width=384, height=256, frames=33)
    project.set(video={"sizes": ["384x256"], "frames": [33]}).run()

    def stored():
        return sum(entry.size for entry in project.store.list()) / project.versions.get().bytes

    assert stored() > 2
    cleanup(project.store, DROP, delete=True)
    assert stored() <= 1.1
    project.caption("clip3", "Edited.")
    calls.take()
    assert (project.run().reused["vae"], calls.take()) == (4, {"qwen": 1})
    project.assert_as_from_scratch()


def test_the_command_reports_first_and_deletes_only_when_told(built):
    before = sorted(built.store.list())
    assert "Would drop features that shards hold: 8 files" in built.cli("cleanup", "out", "--drop-features").stdout
    assert sorted(built.store.list()) == before
    done = json.loads(built.cli("cleanup", "out", "--drop-features", "--delete", "--json").stdout)
    assert (done["dropped"]["files"], len(list(built.store.list("features/")))) == (8, 1)  # the empty caption stays


@pytest.mark.parametrize(
    ("precision", "files"),
    [("float32", 0), ("bfloat16", 8), ({"vae": "float16", "qwen": "bfloat16", "byt5": "bfloat16"}, 5)],
)
def test_only_features_that_the_rows_do_not_round_are_dropped(project, precision, files):
    project.add_three().set(storage_dtype="bfloat16", precision=precision).run()
    output = project.cli("cleanup", "out", "--drop-features", "--delete").stdout
    assert f"Dropped features that shards hold: {files} files" in output
    assert ("Features that stay" in output) == (files < 8)
    project.set(storage_dtype="float32").run()
    project.assert_as_from_scratch()


@pytest.mark.parametrize("deleted", ["index", "marks", "features"])
def test_nothing_but_the_shards_is_needed(dropped, calls, deleted):
    shutil.rmtree(dropped.folder / "out" / deleted)
    dropped.caption("b", "Edited.")
    assert dropped.run().encoded == {"vae": 0, "qwen": 1, "byt5": 0}
    assert_nothing_is_lost(dropped, calls)


def test_an_edit_that_is_undone_finds_its_feature_in_the_older_version(dropped, calls):
    dropped.caption("b", "Edited.")
    dropped.run()
    cleanup(dropped.store, DROP_KEEPING_TWO, delete=True)
    dropped.caption("b", "A plain street.")
    assert_nothing_is_lost(dropped, calls)


@pytest.mark.parametrize("loses_table", [False, True])
def test_after_a_backfill_that_rounds_a_cleanup_writes_the_features_back(dropped, calls, loses_table):
    (exact,) = dropped.versions.get().shards
    dropped.set(storage_dtype="bfloat16").run(kind="backfill")
    if loses_table:
        flip_bit(dropped.store, "marks/dropped-features.parquet")
    output = dropped.cli("cleanup", "out", "--delete", "--keep=1", "--keep-days=0", "--orphan-days=0").stdout
    assert ("Wrote back 8 dropped features" in output, dropped.store.stat(exact.key)) == (True, None)
    assert_nothing_is_lost(dropped, calls)


def test_a_rollback_to_rounded_rows_and_a_later_cleanup_lose_nothing(dropped, calls):
    dropped.set(storage_dtype="bfloat16").run()
    dropped.set(storage_dtype="float32", shard_size="60kB").run()
    rollback(dropped.store, 2)
    assert cleanup(dropped.store, DROP, delete=True).expired == [1, 2, 3]
    assert_nothing_is_lost(dropped, calls)


@pytest.mark.parametrize("step", ["plan", "layout", "check_collator"])
def test_dropping_under_a_run_whose_lease_has_lapsed_loses_nothing(built, calls, steps, step):
    def drop():
        built.store.delete([entry.key for entry in built.store.list(f"marks/leases/{RunLease.side}/")])
        assert cleanup(built.store, Policy(1, 0, 7, True), delete=True).dropped.files == 8

    steps.after(step, drop)
    built.set(storage_dtype="bfloat16").run()
    assert calls.take() == {}
    cleanup(built.store, TIDY, delete=True)
    assert_nothing_is_lost(built, calls)


@pytest.mark.parametrize("restores", [False, True])
def test_a_cleanup_that_is_killed_at_any_change_loses_nothing(built, calls, restores):
    if restores:
        cleanup(built.store, DROP, delete=True)
    built.set(storage_dtype="bfloat16").run()
    if not restores:
        built.set(storage_dtype="float32", shard_size="60kB").run()
    shutil.rmtree(built.folder / "out/runs")
    for at in count():
        shutil.rmtree(built.folder / "copy", ignore_errors=True)
        project = built.copy()
        try:
            cleanup(Stopping(project.store.url, at), DROP, delete=True)
        except Stopped:
            shutil.rmtree(project.folder / "out/marks/leases", ignore_errors=True)
            if at % 2:
                cleanup(project.store, TIDY, delete=True)
            assert_nothing_is_lost(project, calls)
        else:
            break
    assert at > 12


@pytest.mark.parametrize("trusted_by_footer", [False, True])
def test_the_features_of_a_damaged_shard_are_not_dropped(built, calls, trusted_by_footer):
    flip_bit(built.store, key := built.versions.get().shards[0].key)
    if trusted_by_footer:
        os.utime(built.folder / "out" / key, (0, 0))
        shutil.rmtree(built.folder / "out/index")
        assert built.run().state == "unchanged"
    cleaned = cleanup(built.store, DROP, delete=True)
    assert (cleaned.dropped.files, cleaned.not_dropped.files) == (0, 8)
    assert (built.run().state, built.problems(), calls.take()) == ("published", [], {})


@pytest.mark.parametrize("keeps_stamp", [False, True])
def test_a_shard_that_is_damaged_after_the_drop_is_encoded_again(dropped, calls, keeps_stamp):
    key = dropped.versions.get().shards[0].key
    flip_bit(dropped.store, key)
    if keeps_stamp:
        Soundness(dropped.store).remember({key: dropped.store.stat(key).stamp})
    dropped.set(storage_dtype="bfloat16").run()
    assert calls.take() == {"vae": 3, "qwen": 3, "byt5": 2}
    dropped.assert_as_from_scratch()


@pytest.mark.parametrize("recipe", [*RECIPES, "toy"])
@pytest.mark.real_models
def test_each_formats_rows_give_back_their_features_bit_for_bit(toy_project, tiny_checkpoints, calls, recipe):
    project = toy_project.set(recipe=recipe, checkpoint=str(tiny_checkpoints(recipe)))
    if recipe == "hunyuan-image-3":
        as_image_project(project, tiny_checkpoints(recipe))
    else:
        project.set(video={"sizes": ["48x32"], "frames": [5], "fps": 24})
        with_recipe(project, recipe, tiny_checkpoints(recipe))
    project.set(precision="bfloat16", storage_dtype="bfloat16").run()
    rows, found = rows_of(project.versions.get().columns), project.rows()
    exact = exact_encoders(project.versions.get())
    for sample in project.samples():
        for slot in (slot for slot in sample.features if encoder_of(slot) in exact):
            feature = Features(project.store).read(sample.features[slot])
            torch.testing.assert_close(rows.feature(found[sample.id], slot), feature, rtol=0, atol=0)

    cleaned = cleanup(project.store, DROP, delete=True)
    assert cleaned.dropped.files > 0
    assert cleaned.not_dropped.files == 0 or recipe == "toy"  # one of whose encoders has no precision
    calls.take()
    project.set(shard_size=1).run()
    assert (calls.take(), project.rows()) == ({}, found)
