import re

import pytest

from latentprep.schema.errors import SettingsError
from latentprep.upkeep.restore import rollback


@pytest.fixture
def built(project, calls):
    project.add_three().add("d")
    project.run()
    calls.take()
    return project


def test_a_source_that_lost_most_of_its_files_keeps_the_last_version_unless_forced(built):
    for name in "abc":
        built.remove(name)
    advice = "lost 3 of the 4 rows of version 1.* is mounted.* still use version 1.* run again with --force"
    assert re.search(advice, built.attempt(unattended=True).error, re.DOTALL)
    assert built.versions.numbers() == [1]
    assert built.run(force=True).rows == 1


def test_a_loss_within_max_removed_is_published(built):
    for name in "ab":
        built.remove(name)
    assert "max_removed (0.25)" in built.set(max_removed=0.25).attempt().error
    assert built.set(max_removed=0.5).run().rows == 2


def test_other_files_in_place_of_the_old_are_a_loss_but_new_names_are_not(built):
    for path in list(built.source.iterdir()):
        path.rename(path.with_stem(f"new-{path.stem}"))
    built.run()
    for name in "abcd":
        built.remove(f"new-{name}")
        built.add(f"other-{name}")
    assert "lost 4 of the 4 rows" in built.attempt().error


def test_an_empty_source_is_never_published(built):
    for name in "abcd":
        built.remove(name)
    assert re.search("holds no clips.* is mounted", built.attempt(force=True).error, re.DOTALL)


def test_too_many_rejections_stop_the_run_before_any_encoder_unless_forced(built, calls):
    built.add("new")
    built.add("short", frames=2)
    assert "1 of 6 inputs were rejected (1 too_short)" in built.attempt().error
    assert (calls.take(), built.versions.numbers()) == ({}, [1])
    assert built.run(force=True).rows == 5


def test_a_rollback_holds_scheduled_runs_until_someone_runs_by_hand(built):
    built.caption("b", "A mistake.")
    built.run()
    rollback(built.store, 1)
    assert "Version 3 is a rollback" in built.attempt(unattended=True).error
    built.caption("b", "A plain street.")
    built.run(dry_run=True)
    built.run(kind="backfill")
    built.set(storage_dtype="bfloat16").run(kind="backfill")
    assert "is a rollback" in built.attempt(unattended=True).error
    assert built.run().changed is False
    built.caption("b", "Meant.")
    assert built.run(unattended=True).version == 5


@pytest.mark.parametrize("kind", ["refresh", "backfill"])
def test_another_datasets_output_is_refused_and_untouched(built, kind):
    before = sorted(built.store.list())
    with pytest.raises(SettingsError, match="belongs to the dataset signs, not other"):
        built.set(name="other").run(kind=kind)
    assert sorted(built.store.list()) == before
