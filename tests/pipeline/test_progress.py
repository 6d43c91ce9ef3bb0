"""What a run's report counts while the run is under way, and after a task was tried again."""

import pytest

from latentprep.pipeline.artifacts import Planned
from latentprep.pipeline.outlook import outlook_of
from latentprep.schema.errors import PassingFault
from tests.support.servers import wait_for


def test_a_batch_that_is_tried_again_counts_what_its_first_try_encoded(project, calls, steps):
    def fail_at_the_third(name, given, tensor):
        if calls.inputs["vae"] == 3:
            raise PassingFault("The worker is lost.")
        return tensor

    def twice(perform):
        with pytest.raises(PassingFault):
            perform()
        perform()

    project.add_three().add("d")
    calls.tamper = fail_at_the_third
    steps.instead_of("encode_vae", twice)
    assert (project.run().encoded["vae"], calls.inputs["vae"]) == (4, 5)
    assert project.share_of_the_last_try() == 2 / 4


def test_the_store_shows_each_clip_of_a_batch_that_has_not_ended(project, calls, steps, monkeypatch):
    monkeypatch.setattr("latentprep.pipeline.batch_progress._SECONDS_APART", 0.01)
    runs, seen = [], []

    def look(name, given, tensor):
        if name == "vae":
            plan, before = Planned(runs[0].folder).summary.read(), calls.inputs["vae"] - 1
            wait_for(lambda: outlook_of(runs[0], plan)["vae"].done == before, 20, f"{before} clips to be counted")
            seen.append(outlook_of(runs[0], plan)["vae"])
        return tensor

    calls.tamper = look
    steps.instead_of("encode_vae", lambda perform: (runs.append(perform.args[0]), perform()))
    project.add_three().run()
    assert [(each.done, each.total, bool(each.seconds_left)) for each in seen] == [
        (0, 3, False),
        (1, 3, True),
        (2, 3, True),
    ]


def test_a_dry_run_counts_the_rows_that_the_run_then_adds_removes_and_changes(project):
    def counts(report):
        return report.rows_added, report.rows_removed, report.rows_changed

    project.add_three()
    assert [counts(project.run(dry_run=dry)) for dry in (True, False)] == [(3, 0, 0)] * 2
    project.remove("a")
    project.caption("b", "Edited.")
    project.add("d")
    project.add("e")
    assert [counts(project.run(dry_run=dry)) for dry in (True, False)] == [(2, 1, 1)] * 2
    assert [counts(project.run(dry_run=dry)) for dry in (True, False)] == [(0, 0, 0)] * 2
