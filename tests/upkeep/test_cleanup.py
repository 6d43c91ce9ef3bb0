import os
import time

import pytest

from latentprep.schema.errors import DataError, SettingsError
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import pin, rollback, unpin
from tests.support.project import flip_bit

ONLY_THE_NEWEST = Policy(keep=1, keep_days=0)


@pytest.fixture
def project(project):
    """Three versions, each with another caption for b."""
    project.add_three()
    for caption in ("One.", "Two.", "Three."):
        project.caption("b", caption)
        project.run()
    return project


def age(project, days):
    then = time.time() - days * 86400
    for path in (project.folder / "out").rglob("*"):
        os.utime(path, (then, then))


def keys(project, folder=""):
    return {entry.key for entry in project.store.list(folder)}


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(project):
    age(project, 8)
    before = sorted(project.store.list())
    foretold = cleanup(project.store, ONLY_THE_NEWEST, delete=False)
    assert sorted(project.store.list()) == before
    cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    gone = [entry for entry in before if entry.key not in keys(project)]
    assert sum(tally.bytes for tally in foretold.unneeded.values()) == sum(entry.size for entry in gone)
    assert (foretold.unneeded["features"].files, foretold.unneeded["shards"].files) == (2, 2)


def test_by_default_recent_versions_are_kept_and_so_is_all_that_they_need(project):
    age(project, 400)
    assert cleanup(project.store, Policy(keep=1), delete=True).kept == [1, 2, 3]
    assert cleanup(project.store, Policy(keep=2, keep_days=0), delete=True).kept == [2, 3]
    assert project.problems(2) == project.problems(3) == []


def test_orphans_wait_seven_days(project):
    age(project, 6.9)
    before = keys(project)
    assert cleanup(project.store, ONLY_THE_NEWEST, delete=True).expired == [1, 2]
    assert before <= keys(project)
    age(project, 7.1)
    cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    assert (len(keys(project, "shards/")), keys(project, "runs/")) == (1, set())


def test_a_long_run_that_failed_lately_keeps_its_old_features(project, calls, steps):
    project.add("d")
    steps.skip("publish")
    last = project.run().run
    assert project.versions.numbers() == [1, 2, 3]
    age(project, 10)
    os.utime(project.folder / f"out/runs/{last}/layout.json")
    for _ in range(2):
        cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    calls.take()
    assert (project.run().rows, calls.take()) == (4, {})


def test_a_pinned_version_stays_whole_until_it_is_unpinned(project, calls):
    pin(project.store, 1)
    age(project, 8)
    assert cleanup(project.store, ONLY_THE_NEWEST, delete=True).kept == [1, 3]
    assert project.problems(1) == []
    project.caption("b", "One.")
    assert (project.run().version, calls.take()) == (4, {})
    unpin(project.store, 1)
    assert cleanup(project.store, ONLY_THE_NEWEST, delete=True).expired == [1, 3]


def test_an_expired_version_cannot_be_opened_pinned_or_restored_and_keeps_its_number(project):
    cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    for action in (lambda _, number: project.rows(number), pin, rollback):
        with pytest.raises(SettingsError, match="Version 1 was expired"):
            action(project.store, 1)
    assert project.versions.numbers() == [1, 2, 3]


def test_files_that_we_did_not_write_are_never_deleted(project):
    theirs = {"notes.txt", "shards/notes.parquet", "features/mine/a.safetensors", "runs/log.json", "tmp/scratch"}
    for key in theirs:
        project.store.write(key, b"mine")
    age(project, 8)
    cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    assert theirs <= keys(project)


def test_nothing_is_deleted_if_a_kept_version_cannot_be_read(project):
    flip_bit(project.store, project.versions.get().samples)
    age(project, 8)
    before = keys(project)
    with pytest.raises(DataError, match="damaged"):
        cleanup(project.store, ONLY_THE_NEWEST, delete=True)
    assert keys(project) == before


def test_a_version_with_a_damaged_shard_is_not_restored(project):
    flip_bit(project.store, project.versions.get(1).shards[0].key)
    with pytest.raises(DataError, match="Version 1 cannot be restored"):
        rollback(project.store, 1)
    assert project.versions.numbers() == [1, 2, 3]
