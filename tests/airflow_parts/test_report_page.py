import re
from urllib.parse import quote

import pytest
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from latentprep.formats.fastvideo import collator
from latentprep.pipeline.artifacts import BatchProgress, Encoded
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.store.runs import RunFolder
from latentprep_operators.datasets import name_meant_by
from tests.support.pages import ids_in, report, text_of


def set_states(result, **tasks):
    """Turns a run that has ended back into one that is under way."""
    with create_session(scoped=False) as session:
        run = session.scalar(select(DagRun).filter_by(dag_id=result.dag_id, run_id=result.run_id))
        run.state = "running"
        for task in run.get_task_instances(session=session):
            task.state = tasks.get(task.task_id)


def test_reports_tell_what_a_dry_a_failed_and_a_published_run_did(project, run_dag, client, monkeypatch):
    project.add_three().run()
    project.caption("b", "Edited.")
    page = text_of(report(client, run_dag(dry_run=True)))
    assert "a run would publish version 2" in page
    assert "To encode Reused vae 0 3 qwen 1 2 byt5 0 2" in page

    with monkeypatch.context() as patch:
        collate = collator.collate
        patch.setattr(collator, "collate", lambda *given: collate(*given, cfg_rate=1))
        page = text_of(report(client, run_dag()))
    assert "Failed. Nothing was published check_collator" in page
    assert "text_embedding differs from the encoder's output" in page
    assert re.search(r"qwen 1 2 [\d.]+ s .* validate_schema Passed check_collator Failed", page)

    published = run_dag()
    page = text_of(report(client, published))
    assert re.search("Published version 2 .* qwen 0 3 .* validate_schema Passed check_collator Passed", page)
    assert "no param 'dryrun'" in text_of(report(client, run_dag(dryrun=True)))
    cleaned = run_dag("cleanup", delete=True, keep=1, keep_days=0, orphan_days=0)
    assert "Cleaned up Versions kept: 2. Expired: 1." in text_of(report(client, cleaned))
    assert "Published version 2 Rows 3 Change 1 changed" in text_of(report(client, published))
    assert "Only the DAGs of latentprep" in text_of(client.get("report?dag_id=other&run_id=1"))


def test_a_report_says_why_a_run_failed_even_if_the_store_is_away(project, run_dag, client):
    project.add_three().add("short", frames=2)
    failed = run_dag()
    project.set(output="s3://bucket/away")
    assert re.search("plan 1 of 4 inputs were rejected.*cannot be read s3://", text_of(report(client, failed)))


def test_a_dry_run_and_the_removal_guard_say_which_rows_would_go(project, run_dag, client):
    project.add_three().set(max_removed=0.5).run()
    project.remove("a")
    dry = run_dag(dry_run=True)
    assert "Rows, as planned 1 removed" in text_of(report(client, dry))
    assert ids_in(report(client, dry, "report/changes")) == ["a.mp4@0#0"]
    project.remove("b")
    page = text_of(report(client, run_dag()))
    assert re.search("lost 2 of the 3 rows.* mounted.* still use version 1.* again with Force on.*2 rows removed", page)
    assert not re.search("`|--force", page)


def test_a_run_under_way_names_its_step_its_count_and_the_time_left_and_reloads(project, run_dag, client, steps):
    def stop(perform):
        raise SettingsError("Stopped.")

    project.add_three().add("d")
    steps.instead_of("encode_vae", stop)
    result = run_dag()
    assert "refresh" not in report(client, result).text.partition("<title>")[0]
    set_states(result, encode_vae="running")
    (run_id,) = {entry.key.split("/")[1] for entry in project.store.list("runs/")}
    vae = Dataset.load(project.file).recipe.encoder("vae")
    one_clip_in_a_minute = BatchProgress(found=0, count=1, cost=48 * 32 * 5, seconds=60)
    Encoded(RunFolder(project.store, run_id, writable=True)).progress(vae, 0).write(one_clip_in_a_minute)
    page = report(client, result)
    assert re.search(r"Now encoding with vae .* About 3.0 min of encoding left.* vae 1 of 4 ", text_of(page))
    assert '<meta http-equiv="refresh"' in page.text

    project.set(max_rejectd=0.1)
    assert re.search("Waiting for the dataset file .*max_rejectd", text_of(report(client, result)))


def test_a_broken_dataset_file_is_named_on_every_page_to_those_who_may_read_it(
    project, run_dag, client, here, monkeypatch
):
    project.add_three()
    published = run_dag()
    project.set(max_rejectd=0.1).file.rename(project.folder / "another-name.yaml")
    pages = {"": 200, here: 409, f"report?dag_id={published.dag_id}&run_id={quote(published.run_id)}": 200}
    for path, status in pages.items():
        assert re.search("max_rejectd.*max_rejected", text_of(client.get(path), status))
    assert "Published version 1" in text_of(report(client, published))
    monkeypatch.setattr(client.manager, "is_authorized_dag", lambda details, **_: details.id == "other_refresh")
    assert not any("max_rejectd" in client.get(path).text for path in pages)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (b"source: [\nname: signs # it\n", "signs"),
        (b"\xef\xbb\xbfname: 'signs'\n\xff", "signs"),
        (b'{"source": "clips", "name": "signs", "fsp": 1}', "signs"),
        (b"sources: [{name: studio}]\nname: signs\n", "signs"),
        (b"nmae: signs\nsources:\n  - name: studio\n", "file"),
    ],
)
def test_a_broken_file_still_tells_whose_it_is(tmp_path, text, name):
    (tmp_path / "file.yaml").write_bytes(text)
    assert name_meant_by(tmp_path / "file.yaml") == name


def test_a_clean_ups_dry_run_says_what_is_too_young_and_how_to_delete(project, run_dag, client):
    project.add_three().run()
    young = sum(1 for _ in project.store.list("runs/"))
    page = text_of(report(client, run_dag("cleanup", orphan_days=3)))
    assert re.search(f"too young to delete: {young} files .* must be 3 days old.* for real, trigger .* Delete on", page)
