"""Disks that are really full."""

import shutil
import sys

import pytest

from latentprep.schema.errors import NoSpace, PassingFault
from latentprep.store.leases import RunLease
from latentprep.store.local import LocalBackend
from latentprep.upkeep import Policy
from latentprep.upkeep import cleanup as cleanup_module
from latentprep.upkeep.cleanup import cleanup
from tests.support.faults import fill, small_disk
from tests.support.project import PROGRAM


@pytest.mark.parametrize("has_orphans", [True, False])
def test_a_cleanup_frees_a_full_disk(project, has_orphans):
    project.add_three().run()
    project.set(storage_dtype="bfloat16").run()
    if not has_orphans:  # then only the expiring version's own files can make room for the mark that expires it
        shutil.rmtree(project.folder / "out/runs")
    with small_disk(project.folder / "disk", "2m") as (disk, run):
        shutil.copytree(project.folder / "out", disk / "out")
        fill(disk)
        output, options = project.folder / "disk/out", ["--keep", 1, "--keep-days", 0, "--orphan-days", 0]
        assert shutil.disk_usage(disk).free == 0
        done = run(PROGRAM, "cleanup", output, "--delete", *options)
        assert (done.returncode, done.stderr, "Expired: 1" in done.stdout) == (0, "", True)
        assert shutil.disk_usage(disk).free > 0
        shutil.rmtree(project.folder / "out")
        shutil.copytree(disk / "out", project.folder / "out")
    assert project.problems() == []
    assert "expired" in project.cli("show", project.file, "--version", 1).stderr


def test_a_cleanup_with_no_room_for_its_lease_still_gives_way_to_a_run(project, monkeypatch):
    class Full(LocalBackend):
        def _staged(self, key, content):
            raise NoSpace(key)

    def survey_as_a_run_begins(*arguments, survey=cleanup_module._survey):
        found = survey(*arguments)
        lease.hold()
        return found

    project.add_three().run()
    lease, before = RunLease(project.store, "late", "a refresh"), {entry.key for entry in project.store.list()}
    monkeypatch.setattr(cleanup_module, "_survey", survey_as_a_run_begins)
    with pytest.raises(PassingFault, match="A run is in progress"):
        cleanup(Full(project.store.root), Policy(orphan_days=0), delete=True)
    lease.release()
    assert {entry.key for entry in project.store.list()} == before


USES = {
    "download": "with open_backend(sys.argv[1]).local_file('big.csv'): pass",
    "manifest": "with open_text(SourceFiles(sys.argv[2], [], '/out', open_backend), 'big.csv'): pass",
    "dry run": "Overlay(open_backend(sys.argv[2])).write('a', bytes(1 << 20))",
    "table": "Versions(open_backend(sys.argv[2])).write_table(Stamped, [Stamped(os.urandom(1 << 19).hex(), '')])",
    "scratch": "Strings(os.urandom(500).hex() for _ in range(20_000))",
}
TRY_EACH = """
import os, sys
from latentprep.schema.errors import NoSpace
from latentprep.sources.files import SourceFiles
from latentprep.sources.texts import open_text
from latentprep.store.backend import Overlay
from latentprep.store.index import Stamped
from latentprep.store.locations import open_backend
from latentprep.store.scratch import Strings
from latentprep.store.versions import Versions
for use in sys.argv[3:]:
    try:
        exec(use)
    except NoSpace as error:
        print(error)
"""


def test_a_full_temporary_folder_is_named_and_nothing_else_is_blamed(project, new_bucket):
    (project.source / "big.csv").write_text("a,b\n" * 200_000)
    bucket = project.upload_source(new_bucket("moto")).settings["source"]
    with small_disk(folder := project.folder / "temporary", "64k") as (disk, run):
        done = run(sys.executable, "-c", TRY_EACH, bucket, project.source, *USES.values(), TMPDIR=str(folder))
        assert (done.stderr, list(disk.iterdir())) == ("", [])
    said = [line.partition(" takes no more")[0] for line in done.stdout.splitlines()]
    assert said == [f"The temporary folder {folder}"] * len(USES)
