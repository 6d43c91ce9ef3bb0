"""`latentprep export`, and the dataset file's `exports` under `latentprep run`."""

import json

import pytest

from latentprep.store import holders
from tests.support.exports import files_by_row


def test_the_command_prints_how_to_train_and_the_traps(project):
    project.add_three().run()
    done = project.cli("export", "signs.yaml", "my cache", "--to", "musubi-tuner")
    assert done.returncode == 0, done.stderr
    assert f"--dataset_config '{project.folder}/my cache/dataset.toml'" in done.stdout
    assert "--keep_cache" in done.stdout
    assert "3/3" in done.stderr
    again = json.loads(project.cli("export", "out", "my cache", "--to", "musubi-tuner", "--json").stdout)
    assert (again["version"], again["rows"], again["written"], again["unchanged"]) == (1, 3, 0, 8)
    assert "`latentprep run` first" not in done.stdout
    assert "`latentprep run` first" in project.cli("export", "out", "my cache", "--to", "musubi-tuner").stdout


def test_a_pairing_that_does_not_work_is_refused_with_those_that_do(project):
    project.add_three().run()
    for to, message in [
        ("diffsynth", "hunyuan-video-1.5 can be exported to: musubi-tuner, webdataset."),
        ("kohya", "Choose from: musubi-tuner, ltx-trainer, diffsynth, webdataset."),
    ]:
        done = project.cli("export", "out", "dest", "--to", to)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (project.folder / "dest").exists()


def test_imported_latents_go_to_no_trainer_that_would_assume_their_scale(project, tmp_path):
    project.add_three().run()
    project.cli("pull", "out", "pulled")
    project.set(source="pulled", output=str(tmp_path / "imported")).run(kind="backfill")
    refused = project.cli("export", "imported", "dest", "--to", "musubi-tuner")
    assert (refused.returncode, "nothing says how they are scaled" in refused.stderr) == (2, True)
    assert project.cli("export", "imported", "dest", "--to", "webdataset").returncode == 0


@pytest.mark.parametrize(
    ("exports", "message"),
    [
        ([{"to": "ltx-trainer", "output": "x"}], "can be exported to: musubi-tuner, webdataset"),
        ([{"to": "musubi", "output": "x"}], "exports.to: Input should be 'musubi-tuner'"),
        ([{"to": "webdataset"}], "exports.output: this key is required"),
        ([{"to": "webdataset", "output": "out/x"}], "outside the dataset's source and output"),
        ([{"to": "webdataset", "output": "clips"}], "outside the dataset's source and output"),
        ([{"to": "webdataset", "output": "x"}, {"to": "musubi-tuner", "output": "./x/"}], "a folder of its own"),
    ],
)
def test_a_wrong_export_is_refused_before_any_work(project, exports, message):
    done = project.set(exports=exports).cli("run", project.file)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_failed_export_leaves_the_version_published_and_the_next_run_tries_again(project):
    project.add_three().set(exports=[{"to": "musubi-tuner", "output": "m"}, {"to": "webdataset", "output": "w"}])
    assert project.cli("plan", project.file).returncode == 0
    assert not (project.folder / "w").exists()
    (project.folder / "m").write_text("in the way")
    failed = project.cli("run", project.file, "--json")
    report = json.loads(failed.stdout)
    assert (failed.returncode, report["state"], project.versions.numbers()) == (1, "published", [1])
    assert "The export for musubi-tuner failed" in report["error"]
    assert [each["to"] for each in report["exports"]] == ["webdataset"]
    assert not list(holders.listed(project.store, "runs"))

    (project.folder / "m").unlink()
    again = project.cli("run", project.file)
    assert (again.returncode, project.versions.numbers()) == (0, [1])
    assert again.stdout.count("To train on it") == 1, "only for the export that is new"
    assert files_by_row(project.folder / "m").keys() == project.rows().keys()
    project.remove("a")
    assert [each.removed for each in project.run().exports] == [2, 0]
