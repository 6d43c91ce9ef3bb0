"""store-1/ and store-2/ were written in those formats. Never write them again: add a folder for each new format."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import latentprep
from latentprep.recipes.held import FeatureReader
from latentprep.schema.errors import NewerFormat
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice
from latentprep.store import records, tables
from latentprep.store.features import Features
from latentprep.store.held import Dropped
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.pull import pull
from latentprep.upkeep.restore import rollback
from tests.support.project import Project

STORED = Path(__file__).with_name("store-1")
ROWS = json.loads((STORED / "rows.json").read_bytes())  # by version and id, with each tensor as its SHA-256


@pytest.fixture
def project(project):
    """Version 1 is expired, 2 is pinned, 3 is a backfill to bfloat16, and 4 is a rollback to 2."""
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    return project.set(video={"sizes": ["32x16", "16x32"], "frames": [5]}, max_rejected=0.5)


def hashed(folder):
    rows = [row for path in folder.glob("*/*.parquet") for row in pq.read_table(path).to_pylist()]
    assert [latentprep.collate([row])["caption_text"] for row in rows] == [[row["caption"]] for row in rows]
    return {
        row["id"]: {key: hashlib.sha256(v).hexdigest() if isinstance(v, bytes) else v for key, v in row.items()}
        for row in rows
    }


def assert_opens_whole(project, number, expected):
    version = pull(project.store, project.folder / "pulled", number, Progress()).version
    assert (hashed(project.folder / "pulled"), project.problems(number)) == (expected, [])
    for place, chosen in [(project.store.url, number), (project.folder / "pulled", None)]:
        loaded = [batch["info_list"][0] for batch in latentprep.dataloader(place, version=chosen)]
        assert sorted((row["id"], row["caption"]) for row in loaded) == sorted(
            (name, row["caption"]) for name, row in expected.items()
        )
    assert [(r.file_name, r.reason) for r in project.versions.rejections(version)] == [("short.mp4", "too_short")]


@pytest.mark.parametrize("number", [2, 3, 4])
def test_each_version_of_format_1_opens_whole(project, number):
    assert_opens_whole(project, number, ROWS[str(number)])


@pytest.mark.parametrize("number", [1, 2])
def test_each_version_of_format_2_opens_whole(tmp_path, checkpoint, number):
    """Version 2 has a dead row, and has been pulled. The features are dropped."""
    stored = STORED.with_name("store-2")
    project = Project(shutil.copytree(stored, tmp_path / "copy"), checkpoint)
    expected = json.loads((stored / "rows.json").read_bytes())[str(number)]
    assert_opens_whole(project, number, expected)
    features = FeatureReader(project.store, {held.feature: held for held in Dropped(project.store)})
    for sample in project.samples(number):
        embedding = features.of(sample)["qwen"].numpy().tobytes()
        assert hashlib.sha256(embedding).hexdigest() == expected[sample.id]["text_embedding_bytes"]


def test_its_features_and_marks_are_still_understood(project):
    for sample in project.samples():
        latent = Features(project.store).read(sample.features["vae"]).numpy().tobytes()
        assert hashlib.sha256(latent).hexdigest() == ROWS["4"][sample.id]["vae_latent_bytes"]
    assert "Version 4 is a rollback" in project.attempt(unattended=True).error
    cleaned = cleanup(project.store, Policy(1, 0, 0), delete=False)
    assert (cleaned.kept, cleaned.expired) == ([2, 4], [3])


def test_it_can_be_built_upon_and_its_captions_keep_their_keys(project):
    def text_keys(number):
        samples = project.samples(number)
        return {
            (s.id, name): key.partition("/")[2] for s in samples for name, key in s.features.items() if name != "vae"
        }

    assert rollback(project.store, 3).number == 5
    assert (project.run().version, project.problems()) == (6, [])
    assert text_keys(6) == text_keys(4)


@pytest.mark.parametrize("command", [["run", "signs.yaml"], ["pull", "out", "pulled"], ["cleanup", "out", "--delete"]])
def test_a_newer_format_is_refused_and_untouched(project, command):
    project.store.write("versions/000005.json", json.dumps({"format": records.FORMAT + 1}).encode())
    before = sorted(project.store.list())
    result = project.cli(*command)
    assert (result.returncode, sorted(project.store.list())) == (1, before)
    assert f"000005.json is in store format {records.FORMAT + 1}" in result.stderr
    assert "Upgrade latentprep" in result.stderr


def test_a_newer_table_is_refused(monkeypatch):
    monkeypatch.setattr(tables, "FORMAT", records.FORMAT + 1)
    with tables.written(Notice, [], 1) as path, pytest.raises(NewerFormat):
        list(tables.read(Notice, path, "the table"))
