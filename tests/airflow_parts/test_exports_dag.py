from latentprep.store import holders
from latentprep_dags.factory import build_dags
from tests.support.exports import files_by_row


def test_only_a_dataset_with_exports_has_the_task(project):
    name = project.settings["name"]
    assert not build_dags()[f"{name}_refresh"].has_task("export")
    project.set(exports=[{"to": "webdataset", "output": "tars"}])
    for kind in ("refresh", "backfill"):
        assert build_dags()[f"{name}_{kind}"].get_task("export").upstream_task_ids == {"publish"}


def test_a_failed_export_makes_the_run_red_and_a_run_with_no_change_tries_again(project, run_dag):
    dest = project.folder / "cache"
    project.add_three().set(exports=[{"to": "musubi-tuner", "output": str(dest)}])
    dest.write_text("in the way")
    first = run_dag()
    assert (first.state, first.in_state("failed"), len(first.events)) == ("failed", {"export"}, 1)
    assert project.versions.numbers() == [1]

    dest.unlink()
    dry = run_dag(dry_run=True)
    assert (dry.state, dest.exists()) == ("success", False)
    second = run_dag()
    assert (second.state, second.tasks["publish"], second.tasks["export"]) == ("success", ["skipped"], ["success"])
    assert files_by_row(dest).keys() == project.rows().keys()
    assert not list(holders.listed(project.store, "runs"))
