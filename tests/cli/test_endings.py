"""What any command prints when it fails, is stopped or is redirected, and that none takes an address for a folder."""

import json
import os
import signal
import sys
import tomllib

import pytest
from typer.main import get_command

from latentprep.cli import app, main, progress
from latentprep.executors import in_process
from tests.support.project import ROOT

COMMANDS = get_command(app).commands
WITH_JSON = [name for name, command in COMMANDS.items() if any("--json" in param.opts for param in command.params)]
OTHER_ARGUMENTS = {"export": ["cache", "--to", "webdataset"], "explain": ["a.mp4"]}


def failure(project, command, *arguments):
    done = project.cli(command, *arguments, *OTHER_ARGUMENTS.get(command, []), "--json")
    printed = json.loads(done.stdout)  # which refuses a second object
    assert (printed["ok"], done.returncode > 0) == (False, True)
    return printed


def test_version_prints_the_release(project):
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert project.cli("--version").stdout == f"latentprep {release}\n"


@pytest.mark.parametrize("command", WITH_JSON)
def test_json_is_one_object_after_a_wrong_call_a_wrong_key_and_an_outage(project, monkeypatch, command):
    assert (
        failure(project, command, project.file, "--bogus").items() >= {"cause": "settings", "state": "failed"}.items()
    )
    assert "--bogus" in failure(project, command, project.file, "--bogus")["error"]
    assert "Did you mean video?" in str(failure(project, command, project.set(vidoe=1).file))
    del project.settings["vidoe"]
    if command not in ("doctor", "verify"):  # the first reports an outage as a finding, and the second needs no store
        monkeypatch.setenv("LATENTPREP_S3_PATIENCE", "0")  # nothing listens at the tests' endpoint
        assert failure(project, command, project.set(output="s3://bucket/out").file)["cause"] == "outage"


def test_json_is_one_object_after_a_bug_and_its_traceback_is_not_lost(project, monkeypatch, capsys):
    monkeypatch.setattr(in_process, "build", lambda *_, **__: 1 / 0)
    monkeypatch.setattr("sys.argv", ["latentprep", "run", "signs.yaml", "--json"])
    with pytest.raises(ZeroDivisionError):
        main()
    assert json.loads(capsys.readouterr().out)["cause"] == "bug"


def test_json_holds_no_character_that_a_terminal_acts_on(project):
    project.add("开\x9b2J")
    printed = project.cli("plan", project.file, "--json").stdout
    assert (printed.isascii(), json.loads(printed)["accepted"][0]["file_name"]) == (True, "开\x9b2J.mp4")


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def test_ctrl_c_says_what_is_kept_and_which_version_is_the_newest(project, steps, calls):
    project.add_three()
    steps.after("encode_vae", ctrl_c)
    done = project.cli("run", project.file)
    assert (done.returncode, done.stdout) == (130, "")
    assert "Stopped by SIGINT. What it had encoded is kept: vae 3 of 3. Nothing was published." in done.stderr
    calls.take()

    steps.after("publish", ctrl_c)
    printed = failure(project, "run", project.file)
    assert (printed["cause"], "Version 1 had been published" in printed["error"]) == ("stopped", True)
    assert "vae" not in calls.take()

    project.caption("a", "Another.")
    steps.before("plan", ctrl_c)
    assert "version 1 is still the newest" in project.cli("run", project.file).stderr
    steps.before("plan", ctrl_c)
    assert "Nothing was written." in project.cli("plan", project.file).stderr


def test_a_redirected_run_writes_plain_lines_as_it_goes(project, steps, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    so_far = []
    steps.before("layout", lambda: so_far.append(sys.stderr.getvalue()))
    assert "\x1b" not in project.add_three().cli("run", project.file).stderr
    assert "encode_vae: 0/3 done" in so_far[0]
    assert "encode_vae: 3/3 done" in so_far[0]


def test_lines_are_few_and_the_time_left_leaves_out_the_loading(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    lines = progress.Lines()
    lines.expect("encode", 21)
    for clock[0] in range(100, 121):  # 100 s for the first, and 1 s for each other
        lines.advance("encode")
    assert [line.partition(": ")[2] for line in capsys.readouterr().err.splitlines()] == [
        "0/21 done",
        "1/21 done",
        "11/21 done, about 10.0 s left",
        "21/21 done",
    ]


@pytest.mark.parametrize(
    "address", ["s3://key:secret@bucket/x.png", "s3:/bucket/x.png", "S3://b/x.png", "gs://b/x.png"]
)
def test_no_command_makes_a_folder_of_an_address(published_as, tmp_path, monkeypatch, address):
    project = published_as("hunyuan-video-1.5")
    monkeypatch.setattr(project, "folder", tmp_path)
    calls = [
        ["pull", project.file, address],
        ["export", project.file, address, "--to", "webdataset"],
        ["preview", project.file, "--out", address],
        ["init", "clips", address],
        *([command, address] for command in ("tiny-checkpoint", "sample-clips", "demo", "up", "run", "cleanup")),
    ]
    for arguments in calls:
        done = project.cli(*arguments)
        assert (done.returncode, "local path" in done.stderr, "secret" in done.stderr) == (2, True, False), arguments
    assert list(tmp_path.iterdir()) == []


def test_pull_refuses_a_sound_s3_address_too(project):
    project.add_three().run()
    done = project.cli("pull", "out", "s3://bucket/copy")
    assert (done.returncode, "latentprep export" in done.stderr, list(project.folder.glob("s3*"))) == (2, True, [])
