"""`latentprep.plan` and `latentprep.run`."""

import json
import logging
from pathlib import Path

import pytest

import latentprep


def test_plan_and_run_give_the_fields_of_json_and_print_nothing(project, capsys, caplog):
    project.add_three().set(max_rejected=1).add("short", frames=2)
    printed = json.loads(project.cli("plan", project.file, "--json").stdout)
    planned = latentprep.plan(str(project.file))
    assert [name for name in printed if not hasattr(planned, name)] == []
    assert (planned.state, planned.rows, planned.rejected[0].reason) == ("planned", 3, "too_short")
    assert not (project.folder / "out").exists()

    with caplog.at_level(logging.INFO, "latentprep"):
        report = latentprep.run(project.file)
    assert (report.state, report.version, report.encoded) == ("published", 1, planned.encoded)
    assert len(latentprep.open_dataset(report.output, report.version)) == 3
    assert "encode_vae: 3 of 3 done" in caplog.text
    assert latentprep.run(project.file).state == "unchanged"
    assert capsys.readouterr().out == ""


def test_a_guard_is_an_answer_of_plan_and_an_error_of_run(project):
    project.add_three().add("short", frames=2)
    assert latentprep.plan(project.file).state == "failed"
    with pytest.raises(latentprep.LatentprepError, match="max_rejected") as raised:
        latentprep.run(project.file)
    assert raised.value.report.rejected[0].file_name == "short.mp4"
    assert latentprep.run(project.file, force=True).version == 1


@pytest.mark.parametrize(("file", "words"), [("nowhere.yaml", "No such file"), (Path("s3://b/a.yaml"), "local path")])
def test_a_wrong_file_raises_our_error(file, words):
    for function in (latentprep.plan, latentprep.run):
        with pytest.raises(latentprep.LatentprepError, match=words):
            function(file)
