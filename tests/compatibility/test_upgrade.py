"""store-1-release/ has an output of release 0.1.0 for each recipe. Never write them again.

They carry the fingerprints of the fixed checkpoints, which cannot be loaded, and tensors from tiny models of the same
shapes. Unlike store-1/, they were made with today's decoder, and so they show what an upgrade costs.
"""

import json
import shutil

import pytest

import latentprep
from tests.compatibility import fixed

UNCHANGED_RECIPES = ["hunyuan-video-1.5", "hunyuan-video-1.5-i2v", "hunyuan-image-3"]


def released(folder, recipe):
    shutil.copytree(fixed.RELEASED / recipe, folder / "out")
    return fixed.write_whole_dataset(folder, recipe, precision="float32")


def stored(folder, *kinds):
    """Give each file's inode and time, which show a file that was written again with the same bytes."""
    paths = (path for kind in kinds for path in (folder / "out" / kind).rglob("*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize("recipe", UNCHANGED_RECIPES)
def test_a_dataset_of_the_release_refreshes_with_nothing_encoded_and_no_shard_written(tmp_path, recipe):
    file = released(tmp_path, recipe)
    before = stored(tmp_path, "features", "shards", "versions")
    refreshed = fixed.report("run", file)
    assert (refreshed["state"], refreshed["rows"], set(refreshed["encoded"].values())) == ("unchanged", 3, {0})
    assert stored(tmp_path, "features", "shards", "versions") == before
    assert "is valid: 3 rows" in fixed.command("validate", file)


@pytest.mark.parametrize("recipe", UNCHANGED_RECIPES)
def test_the_features_of_the_release_give_new_shards_with_no_encoder(tmp_path, recipe):
    file = released(tmp_path, recipe)
    features = stored(tmp_path, "features")
    fixed.write_whole_dataset(tmp_path, recipe, precision="float32", storage_dtype="bfloat16")
    rebuilt = fixed.report("run", file)
    assert (rebuilt["state"], rebuilt["rows"], set(rebuilt["encoded"].values())) == ("published", 3, {0})
    assert stored(tmp_path, "features") == features


@pytest.mark.parametrize("recipe", UNCHANGED_RECIPES)
def test_the_shards_of_the_release_stand_in_for_its_features(tmp_path, recipe):
    file = released(tmp_path, recipe)
    assert fixed.report("cleanup", file, "--drop-features", "--delete")["not_dropped"]["files"] == 0
    fixed.write_whole_dataset(tmp_path, recipe, precision="float32", storage_dtype="bfloat16")
    rebuilt = fixed.report("run", file)
    assert (rebuilt["state"], rebuilt["rows"], set(rebuilt["encoded"].values())) == ("published", 3, {0})


def test_a_loader_state_of_the_release_resumes_where_it_did_then():
    saved = json.loads((fixed.RELEASED / "loader-state.json").read_bytes())
    loader = latentprep.dataloader(fixed.RELEASED / "hunyuan-video-1.5", seed=7)
    loader.load_state_dict(saved["state"])
    assert [batch["info_list"][0]["id"] for _ in range(2) for batch in loader] == saved["ids_that_follow"]


def test_a_wan_dataset_of_the_release_keeps_its_latents_and_encodes_its_captions_again(tmp_path):
    planned = fixed.report("plan", released(tmp_path, "wan-2.1"))
    assert (planned["encoded"], planned["reused"]) == ({"vae": 0, "umt5": 3}, {"vae": 3, "umt5": 0})
