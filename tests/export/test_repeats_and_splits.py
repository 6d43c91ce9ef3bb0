import json
import tomllib
from collections import Counter

import pytest

from latentprep import open_dataset
from tests.support.exports import export
from tests.support.project import Project
from tests.support.recipes import with_recipe

# What a trainer sees in an epoch, and what it must not see.
TRAINED, HELD = {"often/a": 3, "often/c": 3, "once/a": 1, "once/b": 1, "once/c": 1}, "often/b"


@pytest.fixture(scope="module")
def composed(tmp_path_factory, tiny_checkpoints):
    projects = {}

    def publish(recipe):
        if recipe not in projects:
            project = with_recipe(Project(tmp_path_factory.mktemp("composed"), None), recipe, tiny_checkpoints(recipe))
            sources = [{"name": "often", "source": "clips", "repeats": 3}, {"name": "once", "source": "clips"}]
            project.set(source=None, sources=sources, select={"holdout": [f"{HELD}.*"]}).run()
            projects[recipe] = project
        return projects[recipe]

    return publish


def rows_in(folder, start, end=""):
    lines = map(json.loads, (folder / "latentprep-index.jsonl").read_text().splitlines())
    found = (each for each in lines if each["file"].startswith(start) and each["file"].endswith(end))
    return [each["file_name"][:-4] for each in found if (folder / each["file"]).is_file()]


def test_musubi_tuner_gets_a_dataset_for_each_number_of_repeats(composed, tmp_path):
    export(composed("wan-2.1"), tmp_path, "musubi-tuner")
    for config, due in (("dataset.toml", TRAINED), ("validation.toml", {HELD: 1})):
        seen = Counter()
        for table in tomllib.loads((tmp_path / config).read_text())["datasets"]:
            cache = table["cache_directory"].removeprefix(f"{tmp_path}/")
            seen.update(rows_in(tmp_path, f"{cache}/", "_wan.safetensors") * table.get("num_repeats", 1))
        assert seen == due


@pytest.mark.parametrize(
    ("to", "recipe", "read"), [("diffsynth", "wan-2.1", "cache/"), ("ltx-trainer", "ltx-2", "latents/")]
)
def test_a_trainer_that_reads_each_file_once_gets_copies(composed, tmp_path, to, recipe, read):
    export(composed(recipe), tmp_path, to)
    assert (Counter(rows_in(tmp_path, read)), rows_in(tmp_path, f"validation/{read}")) == (TRAINED, [HELD])
    assert len({path.read_bytes() for path in (tmp_path / read).iterdir()}) == 3


def test_webdataset_lists_a_tar_as_often_as_its_rows_are_repeated(composed, tmp_path):
    export(composed("wan-2.1"), tmp_path, "webdataset")
    listed = json.loads((tmp_path / "dataset.json").read_text())
    for key, due in (("shards", TRAINED), ("validation_shards", {HELD: 1})):
        assert Counter(name for tar in listed[key] for name in rows_in(tmp_path, tar["url"])) == due


def test_open_dataset_has_each_row_of_a_split_once_and_says_its_repeats(composed):
    output = composed("wan-2.1").settings["output"]
    data = open_dataset(output)
    assert {data[at]["file_name"][:-4]: data.repeats[at] for rows in data.buckets.values() for at in rows} == TRAINED
    assert [row["file_name"][:-4] for row in open_dataset(output, split="validation")] == [HELD]
