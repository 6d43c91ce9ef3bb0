"""A version whose file or shard is damaged has a way out, and takes no other version with it."""

import json
import re
import shlex
import shutil

import pytest

import latentprep
from latentprep.store.marks import Marks
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from tests.support.project import flip_bit

HARMS = {"emptied": lambda path: path.write_bytes(b""), "deleted": lambda path: path.unlink()}


@pytest.fixture
def two_versions(project):
    project.add_three().run()
    project.caption("b", "Edited.")
    project.run()
    return project


@pytest.fixture(params=HARMS)
def lost_newest(request, two_versions):
    HARMS[request.param](two_versions.folder / "out/versions/000002.json")
    return two_versions


def test_other_versions_open_and_are_listed_with_advice(lost_newest):
    project = lost_newest
    assert project.cli("pull", project.file, "pulled", "--version", 1).returncode == 0
    listed = project.cli("versions", project.file)
    assert re.search(r"1 .* refresh\n +2  its file is (damaged|gone)", listed.stdout)
    assert (listed.returncode, "latentprep run" in listed.stderr) == (0, True)
    assert json.loads(project.cli("versions", project.file, "--json").stdout)["unreadable"] == [2]


@pytest.mark.parametrize("way_out", ["other rows", "the same rows", "rollback"])
def test_the_next_version_gets_a_new_number_and_nothing_is_encoded_again(lost_newest, calls, way_out):
    project = lost_newest
    calls.take()
    if way_out == "rollback":
        assert project.cli("rollback", project.file, 1).returncode == 0
    else:
        project.caption("b", "Edited." if way_out == "other rows" else "A plain street.")
        assert project.run().state == "published"
    newest = project.versions.get()
    assert (newest.number, newest.parent, calls.take(), project.problems()) == (3, 1, {}, [])
    assert cleanup(project.store, Policy(), delete=True).kept == [1, 3]


def test_only_a_person_goes_past_it(lost_newest):
    project = lost_newest
    assert "scheduled runs and backfills stop here" in project.attempt(unattended=True).error
    assert "scheduled runs and backfills stop here" in project.attempt(kind="backfill").error
    assert "Nothing was deleted" in project.cli("cleanup", project.file, "--delete").stderr


@pytest.mark.parametrize("evidence", ["a pin", "a refresh since the upgrade"])
def test_no_number_of_an_earlier_release_is_used_again(two_versions, evidence):
    project = two_versions
    shutil.rmtree(project.folder / "out/marks/published")
    Marks(project.store, "pinned").add(2) if evidence == "a pin" else project.run()
    (project.folder / "out/versions/000002.json").unlink()
    project.remove("c")
    assert (project.run().version, 3 in Marks(project.store, "pinned")) == (3, False)


def test_a_cleanup_keeps_the_files_of_a_damaged_version_for_as_long_as_it_is_pinned(two_versions):
    project = two_versions
    project.cli("pin", project.file, 1)
    project.store.write("versions/000001.json", b"{")
    assert "Version 1 is pinned" in project.cli("cleanup", project.file, "--delete").stderr
    assert project.cli("pin", project.file, 1, "--remove").returncode == 0
    assert cleanup(project.store, Policy(), delete=True).expired == [1]


@pytest.mark.parametrize("harm", [flip_bit, lambda store, key: store.delete([key])])
def test_the_advice_of_validate_brings_back_a_shard_that_only_an_older_version_has(two_versions, calls, harm):
    project, (shard,) = two_versions, two_versions.versions.get(1).shards
    assert shard.key not in project.versions.get(2).keys
    before = [project.store.read(key) for key in (shard.key, "versions/000001.json")]
    harm(project.store, shard.key)
    calls.take()
    found = project.cli("validate", project.settings["output"], "--version", 1)
    mended = project.cli(*shlex.split(re.search("`latentprep (.*)`", found.stdout + found.stderr)[1]))
    assert (mended.returncode, calls.take(), project.problems(1)) == (0, {}, [])
    assert [project.store.read(key) for key in (shard.key, "versions/000001.json")] == before


def test_a_shard_whose_dead_rows_are_lost_is_replaced_and_a_saved_loader_goes_on(project):
    def ids(loader):
        return [batch["info_list"][0]["id"] for batch in loader]

    project.add_lines(8).run()
    project.add_lines(8, edited=[2]).run()
    project.set(storage_dtype="bfloat16").run()
    cleanup(project.store, Policy(keep=2, keep_days=0, orphan_days=0), delete=True)
    rows, loader = project.rows(2), latentprep.dataloader(project.store.url, version=2)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), ids(batches)

    flip_bit(project.store, next(shard.key for shard in project.versions.get(2).shards if shard.dead))
    assert "Version 2 has the live rows of" in project.cli("mend", project.file).stdout
    assert (project.problems(2), project.rows(2)) == ([], rows)
    resumed = latentprep.dataloader(project.store.url, version=2)
    resumed.load_state_dict(state)
    assert ids(resumed) == rest


def test_dropped_features_are_read_from_other_shards_and_those_that_are_lost_are_named(two_versions):
    project = two_versions
    project.caption("b", "A plain street.")
    project.add("d")
    project.set(shard_size=1).run()  # version 3 has every row of version 1, each in a shard of its own
    cleanup(project.store, Policy(drop_features=True), delete=True)
    flip_bit(project.store, project.versions.get(1).shards[0].key)
    assert (project.cli("mend", project.file).returncode, project.problems(1)) == (0, [])
    flip_bit(project.store, project.versions.get(2).shards[0].key)
    refused = project.cli("mend", project.file)
    assert (refused.returncode, "It held the only copy of 1 of its rows' features" in refused.stderr) == (1, True)
