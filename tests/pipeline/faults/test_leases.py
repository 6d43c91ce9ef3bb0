"""Whatever way a run or a clean-up ends, it blocks nothing for long, and ending its lease by hand is safe."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from latentprep.schema.errors import PassingFault
from latentprep.store import commits, holders, leases
from latentprep.store.marks import Marks
from latentprep.store.temporary import temporary_file
from latentprep.store.versions import Versions
from latentprep.upkeep import Policy
from latentprep.upkeep import cleanup as cleanup_module
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import rollback
from tests.support.servers import wait_for

EVERYTHING = Policy(keep=1, keep_days=0, orphan_days=0)


def plant(project, name="20260101T000000Z-000000000000", minutes_ago=3, **fields):
    """Writes the lease of a run on another machine."""
    renewed = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    process = holders.Process(host="elsewhere", pid=7, namespace="another")
    term = {"until": renewed + timedelta(minutes=10), "renewed_at": renewed, "what": "a refresh", "process": process}
    project.store.write(holders.key_of("runs", name), holders.Term(**term | fields).dump())


def end_all_leases(project):
    for holder in holders.listed(project.store):
        assert project.cli("leases", project.file, "--end", holder.name).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_releases_the_lease_removes_temporary_folders_and_keeps_the_work(project, new_bucket, calls, number):
    bucket, temporary = new_bucket("moto"), project.folder / "temporary"
    temporary.mkdir()
    for index in range(8):
        project.add(f"clip{index}", "A plain street.")
    project.upload_source(f"{bucket}/raw").set(output=f"{bucket}/out")
    with project.started("run", project.file, seconds_each=0.5, TMPDIR=str(temporary)) as process:
        wait_for(lambda: len(list(project.store.list("features/"))) >= 2, 120, "two features", every=0.02)
        assert list(temporary.glob("latentprep-*"))
        process.send_signal(number)
        process.send_signal(signal.SIGTERM)  # as `timeout` does, which signals the process and then its group
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (128 + number, False)
    assert [*project.store.list(holders.FOLDER), *temporary.glob("latentprep-*")] == []
    finished = len(list(project.store.list("features/")))
    assert (project.run().rows, calls.take()["vae"]) == (8, 8 - finished)


def test_the_next_process_removes_a_killed_ones_temporary_folders_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    use = "from latentprep.store.temporary import *\nwith temporary_file() as path:\n    path.touch(); "

    def run(code):
        subprocess.run([sys.executable, "-c", use + code], env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)

    with temporary_file() as in_use:
        in_use.touch()
        run("os.kill(os.getpid(), 9)")
        assert len(list(tmp_path.iterdir())) == 2
        run("pass")
        assert list(tmp_path.iterdir()) == [in_use.parent]


def test_a_refusal_names_the_holder_its_last_sign_of_life_and_a_command_that_ends_it(project):
    project.add_three().run()
    plant(project)
    refused = project.cli("cleanup", project.file, "--delete")
    assert refused.returncode == 1
    assert "a refresh (process 7 on elsewhere), whose last sign of life was 3 min ago" in refused.stderr
    assert "process 7 on elsewhere" in project.cli("leases", project.file).stdout
    assert project.cli(*shlex.split(re.search("`latentprep (.*)`", refused.stderr)[1])).returncode == 0
    assert project.cli("cleanup", project.file, "--delete").returncode == 0
    assert project.cli("leases", project.file).stdout == "No lease is held.\n"


def test_a_lease_of_the_first_release_holds_and_a_damaged_one_does_not(project):
    project.add_three().run()
    key, until = holders.key_of("runs", "20260101T000000Z-000000000000"), datetime.now(UTC) + timedelta(hours=6)
    project.store.write(key, json.dumps({"format": 1, "until": until.isoformat()}).encode())
    with pytest.raises(PassingFault, match="an earlier release"):
        cleanup(project.store, Policy(), delete=True)
    project.store.write(key, b"")
    assert cleanup(project.store, Policy(), delete=True).deleted


def test_a_run_that_succeeds_ends_the_leases_of_silent_runs_only(project):
    plant(project, "silent")
    plant(project, "working", minutes_ago=0.2)
    project.add_three().run()
    assert [holder.name for holder in holders.listed(project.store)] == ["working"]


def test_a_lease_is_renewed_while_a_step_reports_nothing(project, steps, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_AFTER", timedelta(seconds=0.05))

    def stand_still():
        end_all_leases(project)
        wait_for(lambda: holders.listed(project.store), 30, "the lease")

    steps.before("plan", stand_still)
    project.add_three().run()
    assert holders.listed(project.store) == []


@pytest.fixture
def two_versions(project):
    project.add_three().run()
    project.remove("c")
    project.run()
    return project


@pytest.mark.parametrize("publisher", ["run", "rollback"])
@pytest.mark.parametrize(("owner", "moment"), [(commits.Claim, "dump"), (Versions, "commit")])
def test_nothing_is_published_on_what_a_cleanup_deleted(two_versions, monkeypatch, publisher, owner, moment):
    """The lease is ended and a clean-up runs: just before the claim, or at the very last moment."""
    project, go_on, cleaned = two_versions, getattr(owner, moment), []

    def interrupted(*arguments):
        monkeypatch.setattr(owner, moment, go_on)
        runs = {entry.key: project.store.read(entry.key) for entry in project.store.list("runs/")}
        end_all_leases(project)
        cleaned.append(cleanup(project.store, EVERYTHING, delete=True))
        for key, data in runs.items():  # with the usual orphan_days these are too young to go
            project.store.write(key, data)
        return go_on(*arguments)

    monkeypatch.setattr(owner, moment, interrupted)
    if publisher == "run":
        project.add_three().run()
    else:
        project.cli("rollback", project.file, 1)
    assert cleaned[0].expired == [1]
    assert project.versions.numbers() == ([1, 2] if (publisher, moment) == ("rollback", "dump") else [1, 2, 3])
    assert (project.problems(), list(project.store.list(commits.FOLDER))) == ([], [])


def test_a_cleanup_whose_lease_was_ended_deletes_nothing_more(two_versions, monkeypatch):
    project = two_versions

    def overtaken(*arguments, survey=cleanup_module._survey):
        found = survey(*arguments)
        end_all_leases(project)
        rollback(project.store, 1)
        return found

    monkeypatch.setattr(cleanup_module, "_survey", overtaken)
    with pytest.raises(PassingFault, match="its lease was ended"):
        cleanup(project.store, EVERYTHING, delete=True)
    assert (project.problems(3), 3 in Marks(project.store, "expired")) == ([], False)
