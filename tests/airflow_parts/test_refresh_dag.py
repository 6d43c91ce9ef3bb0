import json
import os
from itertools import pairwise

import pytest
from airflow.serialization.serialized_objects import DagSerialization

from latentprep.formats.fastvideo import collator
from latentprep.pipeline import work
from latentprep.pipeline.steps import layout
from latentprep_dags.factory import build_dags
from tests.support.extra_step import add_extra_steps, tally_of
from tests.support.servers import ACCESS_KEY, SECRET_KEY

ENCODERS = {"encode_vae", "encode_qwen", "encode_byt5"}


def test_the_steps_run_in_order_on_the_files_schedule(project):
    project.set(schedule="0 3 * * *")
    dag = build_dags()[f"{project.settings['name']}_refresh"]
    assert dag.timetable.expression == "0 3 * * *"
    for encoder in ENCODERS:
        steps = ["scan", "probe", "extract_quotes", "plan", encoder, "assemble", "validate_schema", "check_collator"]
        for earlier, later in pairwise([*steps, "publish"]):
            assert earlier in dag.get_task(later).get_flat_relative_ids(upstream=True)


def test_one_many_and_no_batches_all_work_and_only_a_new_version_updates_the_asset(project, run_dag, monkeypatch):
    monkeypatch.setattr(work, "_PIXELS_PER_BATCH", 1)
    monkeypatch.setattr(layout, "_BYTES_PER_BATCH", 1)
    name, output = project.settings["name"], project.settings["output"]
    project.add_three().add("tall {{ 1 / 0 }}", "{% raw %} {{ var.value.x }}", width=32, height=48)
    first = run_dag()
    assert first.state == "success"
    assert [len(first.tasks[task]) for task in ("encode_vae", "encode_qwen", "check_collator")] == [4, 1, 2]
    assert first.events == [(name, {"version": 1, "rows": 4, "output": output, "stand_in": True})]
    assert "mp4" not in str(first.xcoms)
    assert sorted(first.labels["encode_vae"]) == [f"{n} of 4: 1 clip" for n in (1, 2, 3, 4)]
    assert sorted(label.partition(": ")[2] for label in first.labels["assemble"]) == ["1 row", "3 rows"]

    project.caption("b", "Edited.")
    second = run_dag()
    assert (second.state, second.in_state("success") & ENCODERS) == ("success", {"encode_qwen"})
    assert second.events[0][1]["version"] == 2

    third = run_dag()
    assert (third.state, third.events, third.tasks["publish"]) == ("success", [], ["skipped"])
    assert project.versions.numbers() == [1, 2]


@pytest.mark.parametrize("failing", ["scan", "plan", "check_collator"])
def test_a_failed_step_fails_the_run_at_once_and_publishes_nothing(project, run_dag, monkeypatch, failing):
    project.add_three()
    if failing == "scan":
        project.set(aws_conn_id="unknown", source="s3://bucket/clips")
    elif failing == "plan":
        project.add("short", frames=2)
    else:
        collate = collator.collate
        monkeypatch.setattr(collator, "collate", lambda *given: collate(*given, cfg_rate=1))
    result = run_dag()
    assert (result.state, result.in_state("failed"), result.tries[failing]) == ("failed", {failing}, 1)
    assert (result.events, project.versions.numbers()) == ([], [])


def test_s3_is_reached_through_the_connection_whose_secret_goes_nowhere(project, run_dag, new_bucket, monkeypatch):
    bucket = new_bucket("moto")
    project.add_three().upload_source(f"{bucket}/raw").set(output=f"{bucket}/out", aws_conn_id="store")
    extra = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    connection = {"conn_type": "aws", "login": ACCESS_KEY, "password": SECRET_KEY, "extra": extra}
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_STORE", json.dumps(connection))
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        result = run_dag()
        serialized = [DagSerialization.to_json(dag) for dag in build_dags().values()]
    assert (result.state, len(project.rows())) == ("success", 3)
    stored = [project.store.read(entry.key) for entry in project.store.list()]
    assert SECRET_KEY not in str([serialized, result.xcoms, result.events, stored])


def test_a_broken_dataset_file_hides_no_other_dag_and_says_what_is_wrong(project):
    (project.folder / "typo.yaml").write_text("name: typo\nsorce: x\n")
    (project.folder / "binary.yml").write_bytes(b"\x80\x81")
    (project.folder / "a copy.yaml").write_text(project.file.read_text())
    dags = build_dags()
    assert dags[f"{project.settings['name']}_refresh"].get_task("scan").dataset_file == str(project.file)
    assert "unknown key 'sorce'" in dags["typo_yaml_broken"].doc_md
    assert "UTF-8" in dags["binary_yml_broken"].doc_md
    assert "is taken by" in dags["a_copy_yaml_broken"].doc_md


def test_the_plugin_gives_templates_the_newest_version(project):
    from airflow import plugins_manager

    project.add_three().run()
    (plugin,) = [info for info in plugins_manager._get_plugins()[0] if info.name == "latentprep"]
    assert plugin.macros[0](project.settings["name"]) == 1


def test_declared_steps_become_tasks(project, run_dag, monkeypatch):
    add_extra_steps(monkeypatch)
    project.add_three()
    result = run_dag()
    assert ({"tally", "tally_batch", "publish"} - result.in_state("success"), result.labels["tally_batch"]) == (
        set(),
        ["1 of 1: 3 rows"],
    )
    assert tally_of(project) == {"all": 3, "0": 3}
