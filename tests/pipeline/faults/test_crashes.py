"""A run or a clean-up that dies at any point leaves whole versions, and loses no finished work."""

import errno
import itertools
import os
import shutil
import signal

import pytest

from latentprep.schema.errors import PassingFault
from latentprep.store import holders
from latentprep.store.marks import Marks
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from tests.support.faults import Stopped, Stopping
from tests.support.project import assert_same_rows
from tests.support.servers import wait_for


def features_in(project):
    return {entry.key for entry in project.store.list("features/")}


def stops_at_each_write(project, action):
    """Yields after each stop, with the output as that stop left it."""
    output, saved = project.folder / "out", project.folder / "saved"
    shutil.copytree(output, saved)
    for at in itertools.count():
        shutil.rmtree(output)
        shutil.copytree(saved, output)
        try:
            action(Stopping(output, at))
        except Stopped as stopped:
            yield str(stopped)
        else:
            return


@pytest.mark.parametrize("kind", ["refresh", "backfill"])
def test_a_run_that_stops_at_any_write_leaves_a_whole_version_and_no_work_to_redo(project, calls, kind):
    project.add_three().run()
    old = project.rows()
    if kind == "refresh":
        project.add("d", 'A van marked "POST".', width=32, height=48)
        project.caption("b", "Edited.")
        project.remove("c")
    else:
        project.set(video={"sizes": ["32x32"], "frames": [5]})
    undisturbed = project.copy()
    undisturbed.run(kind=kind)
    new, all_features = undisturbed.rows(), features_in(undisturbed)

    seen, stopped_at = set(), []
    for key in stops_at_each_write(project, lambda store: project.attempt(store.opener, kind=kind)):
        stopped_at.append(key.partition("/")[0])
        number = project.versions.get().number
        seen.add(number)
        assert_same_rows(project.rows(), {1: old, 2: new}[number])
        missing = all_features - features_in(project)
        calls.inputs.clear()
        assert project.run(kind=kind).version == 2
        assert calls.inputs.total() == len(missing)
        assert_same_rows(project.rows(), new)
        assert project.problems() == []
    assert seen == {1, 2}
    assert set(stopped_at) == {"index", "marks", "runs", "features", "thumbnails", "shards", "tables", "versions"}


def test_a_cleanup_that_stops_at_any_write_leaves_every_open_version_whole(project):
    project.add_three().run()
    project.remove("c")
    project.run()
    shutil.rmtree(project.folder / "out/runs")
    policy, stops = Policy(keep=1, keep_days=0, orphan_days=0), 0
    for _ in stops_at_each_write(project, lambda store: cleanup(store, policy, delete=True)):
        stops += 1
        for number in {1, 2} - Marks(project.store, "expired").numbers():
            assert project.problems(number) == []
    assert stops > 5
    assert len(features_in(project)) == 6  # five of the two samples, and the empty caption


def test_kill_9_during_encoding_loses_no_finished_feature(project, calls):
    project.add_three().run()
    old, before = project.rows(), features_in(project)
    for index in range(10):
        project.add(f"new{index}", "A plain street.")
    with project.started("run", project.file, seconds_each=0.3) as process:
        wait_for(lambda: len(features_in(project) - before) >= 3, 120, "three features", every=0.005)
    assert process.returncode == -signal.SIGKILL
    assert cleanup(project.store, Policy(), delete=True).deleted  # its lease has died with it
    finished = len(features_in(project) - before)
    assert (project.rows(), finished < 10) == (old, True)

    calls.take()
    project.run()
    assert calls.take() == {"vae": 10 - finished}
    project.assert_as_from_scratch()


@pytest.mark.parametrize("full_at", ["features/", "shards/", "tables/", "versions/"])
def test_a_full_disk_is_a_passing_fault_that_leaves_no_part_of_a_file(project, calls, monkeypatch, full_at):
    project.add_three().run()
    old = project.rows()
    project.add("d")
    staged, full = type(project.store)._staged, []

    def fill_up(self, key, content):
        full.extend([key] if key.startswith(full_at) else [])
        return staged(self, key, content)

    def fsync(descriptor):
        if full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(type(project.store), "_staged", fill_up)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(PassingFault, match="No space left on device"):
            project.run()
    assert project.store.stat(full[0]) is None
    assert [*project.store.list("tmp/"), *project.store.list(holders.FOLDER)] == []
    assert project.rows() == old
    assert project.run().rejected == []
    project.assert_as_from_scratch()
