"""Runs, rollbacks and clean-ups that overlap."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from latentprep.encoders.catalog import HUNYUAN_VIDEO_VAE
from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.feeding import lanes_for
from latentprep.schema import stopping
from latentprep.schema.errors import PassingFault
from latentprep.store import leases
from latentprep.store.marks import Marks
from latentprep.upkeep import Policy
from latentprep.upkeep import cleanup as cleanup_module
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import rollback
from tests.support.servers import wait_for

EVERYTHING = Policy(keep=1, keep_days=0, orphan_days=0)


@pytest.fixture(params=["local", pytest.param("minio", marks=pytest.mark.services)])
def project(request, project, new_bucket):
    project.add_three()
    return project if request.param == "local" else project.set(output=new_bucket("minio"))


@pytest.fixture
def one_load_at_a_time(monkeypatch):
    """transformers changes global state while it loads, and these runs are threads of one process."""
    load, lock = EncoderSpec.load, threading.Lock()

    def locked(*arguments):
        with lock:
            return load(*arguments)

    monkeypatch.setattr(EncoderSpec, "load", locked)


def test_eight_publishers_at_once_make_one_version(project, monkeypatch, one_load_at_a_time):
    gate, commit, at_the_gate = threading.Barrier(8, timeout=120), type(project.versions).commit, []

    def commit_together(versions, version):
        at_the_gate.append(version.number)
        gate.wait()
        return commit(versions, version)

    monkeypatch.setattr(type(project.versions), "commit", commit_together)
    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda _: project.run(), range(8)))
    monkeypatch.setattr(type(project.versions), "commit", commit)
    assert at_the_gate == [1] * 8
    assert [report.state for report in reports].count("published") == 1
    assert ({report.version for report in reports}, project.versions.numbers(), project.problems()) == ({1}, [1], [])
    project.assert_as_from_scratch()


def test_an_older_view_never_replaces_a_newer_one(project, steps):
    def a_later_run_overtakes():
        project.caption("b", "Newer.")
        project.run()

    steps.after("layout", a_later_run_overtakes)
    assert (project.run().state, project.versions.numbers()) == ("superseded", [1])
    assert project.rows()["b.mp4@0#0"]["caption"] == "Newer."


def test_a_newer_view_that_loses_starts_again_and_encodes_nothing_twice(project, calls, steps):
    held = []
    steps.instead_of("publish", held.append)
    project.run()
    project.caption("b", "Newer.")
    calls.take()
    steps.after("layout", held[0])
    report = project.run()
    assert (report.state, report.version, calls.take()) == ("published", 2, {"qwen": 1})
    assert [project.rows(number)["b.mp4@0#0"]["caption"] for number in (1, 2)] == ["A plain street.", "Newer."]


def test_a_run_does_not_encode_the_clips_that_an_overlapping_run_has_done(project, calls):
    for index in range(7):
        project.add(f"clip{index}", "A plain street.")

    def another_run_overtakes(name, given, tensor):
        calls.tamper = lambda name, given, tensor: tensor
        project.run()
        return tensor

    calls.tamper = another_run_overtakes
    project.run()
    # The clip on the device, and those that were decoded ahead.
    assert 10 < calls.inputs["vae"] <= 10 + 1 + lanes_for(HUNYUAN_VIDEO_VAE)


def test_a_rollback_supersedes_a_run_that_is_under_way(project, steps):
    project.run()
    project.remove("c")
    project.run()
    project.caption("b", "Edited.")
    steps.after("layout", lambda: rollback(project.store, 1))
    assert (project.run().state, project.rows()) == ("superseded", project.rows(1))


def test_a_rollback_ends_a_backfill_that_is_under_way(project, steps):
    project.run()
    project.remove("c")
    project.run()
    steps.after("layout", lambda: rollback(project.store, 1))
    assert "under way" in project.set(storage_dtype="bfloat16").attempt(kind="backfill").error
    assert project.versions.numbers() == [1, 2, 3]


def test_a_run_that_starts_again_does_not_undo_the_backfill_that_overtook_it(project, steps):
    project.run()
    project.add("d")
    steps.after("layout", lambda: project.set(storage_dtype="bfloat16").run(kind="backfill"))
    assert (project.run().rows, project.versions.get(3).columns.dtype) == (4, "bfloat16")


@pytest.fixture
def wants_orphans(project):
    """The next run reuses features and a shard that no kept version needs."""
    project.run()
    project.remove("c")
    project.run()
    project.add_three()
    return project


@pytest.mark.parametrize("step", ["probe", "encode_vae", "assemble", "validate_schema", "publish"])
def test_a_cleanup_backs_off_at_any_point_of_a_run(wants_orphans, calls, steps, step):
    project, refusals = wants_orphans, []

    def clean_up():
        with pytest.raises(PassingFault, match="A run is in progress") as refusal:
            cleanup(project.store, EVERYTHING, delete=True)
        refusals.append(refusal)

    steps.before(step, clean_up)
    calls.take()
    assert (project.run().version, calls.take(), project.problems(), len(refusals)) == (3, {}, [], 1)
    assert cleanup(project.store, EVERYTHING, delete=True).expired == [1, 2]


def test_a_run_waits_for_a_cleanup_and_then_makes_what_it_deleted(wants_orphans, calls, monkeypatch, caplog):
    project, waiting = wants_orphans, threading.Event()
    monkeypatch.setattr(stopping, "pause", lambda _: waiting.set() or threading.Event().wait(0.02))
    with ThreadPoolExecutor(1) as pool:
        runs = []

        def survey_as_a_run_begins(*arguments, survey=cleanup_module._survey):
            found = survey(*arguments)
            runs.append(pool.submit(project.run))
            wait_for(waiting.is_set, 60, "the run to wait")
            return found

        monkeypatch.setattr(cleanup_module, "_survey", survey_as_a_run_begins)
        cleanup(project.store, EVERYTHING, delete=True)
        assert runs[0].result().encoded == {"vae": 1, "qwen": 1, "byt5": 1}
    (said,) = [record.message for record in caplog.records if record.name.startswith("latentprep")]
    assert re.search(rf"Waiting for a clean-up.*process {os.getpid()} on.*last sign of life.*latentprep leases", said)
    assert project.problems() == []
    project.assert_as_from_scratch()


def test_a_run_whose_lease_ran_out_publishes_nothing_that_was_deleted(wants_orphans, monkeypatch, steps):
    project = wants_orphans
    monkeypatch.setattr(leases.RunLease, "term", timedelta(0))

    def clean_up():
        runs = {entry.key: project.store.read(entry.key) for entry in project.store.list("runs/")}
        assert "shards" in cleanup(project.store, EVERYTHING, delete=True).unneeded
        for key, data in runs.items():  # with the usual orphan_days these are too young to go
            project.store.write(key, data)

    steps.after("check_collator", clean_up)
    assert (project.run().version, project.problems()) == (3, [])
    assert Marks(project.store, "expired").numbers() == {1}  # so the clean-up did run
    project.assert_as_from_scratch()
