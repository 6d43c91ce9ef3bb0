import base64
import csv
import io
import random
import re
import shutil
from html import unescape

import numpy as np
import pyarrow.parquet as pq
import pytest
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from PIL import Image

from latentprep.formats.fastvideo import collator
from latentprep.store.local import LocalBackend
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import pin
from latentprep_plugins import gallery
from latentprep_plugins.app import app
from tests.support.clips import write_clip
from tests.support.project import Project
from tests.support.traffic import Traffic

HOSTILE = '<script>alert(1)<script> {{ 7*7 }} "<b>x<b>"'


@pytest.fixture
def here(project):
    return f"datasets/{project.settings['name']}"


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text[-500:]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", reply.text.partition("<body>")[2])).split())


def report(client, result, path="report"):
    return client.get(path, params={"dag_id": result.dag_id, "run_id": result.run_id})


def test_every_route_needs_a_login_and_the_right_to_read_the_datasets_dag(project, run_dag, client, monkeypatch):
    project.add_three()
    name, result = project.settings["name"], run_dag()

    def walk():
        query = {"dag_id": result.dag_id, "run_id": result.run_id}
        assert all(route.methods == {"GET"} for route in app.routes)
        return {route.path: client.get(route.path.format(name=name), params=query) for route in app.routes}

    assert {reply.status_code for reply in walk().values()} == {200}
    assert (name in walk()["/"].text, "success" in text_of(client.get(""))) == (True, True)

    monkeypatch.setattr(client.manager, "is_authorized_dag", lambda details, **_: details.id == "other_refresh")
    for path, reply in walk().items():
        assert reply.status_code in ((200,) if path == "/" else (403, 404)), path
        assert name not in reply.text

    monkeypatch.setattr(
        client.manager, "is_authorized_dag", lambda access_entity, **_: access_entity != DagAccessEntity.RUN
    )
    assert (report(client, result).status_code, "success" in text_of(client.get(""))) == (403, False)

    client.cookies.clear()
    assert {reply.status_code for reply in walk().values()} == {401}


def test_the_dataset_page_tells_what_each_version_holds_and_changed(project, client, here):
    project.add_three().set(max_rejected=0.5).add("short", frames=2)
    project.run()
    project.remove("b")
    project.caption("a", "x" * 120)
    project.add("tall", width=32, height=48)
    project.add("wide")
    project.run()
    assert f"{project.settings['name']} hunyuan-video-1.5 2 just now 4 " in text_of(client.get(""))
    page = text_of(client.get(here))
    for expected in [
        "48x32x5 3 32x48x5 1",
        "1 to 49 2 50 to 99 1 100 to 199 1",
        "25% have quoted text (1 row)",
        "+1 row, 2 new shards",
        "2 rows added tall.mp4@0#0 wide.mp4@0#0 1 row removed b.mp4@0#0 1 row changed a.mp4@0#0: caption, qwen, byt5",
        "1 rejected too_short short.mp4: ",
        f"latentprep.dataloader({project.store.url!r}, version=2)",
    ]:
        assert expected in page
    assert "67% have quoted text" in text_of(client.get(f"{here}?version=1"))
    cleanup(project.store, Policy(1, 0, 0), delete=True)
    assert "1 row removed b.mp4@0#0" in text_of(client.get(here))
    assert "expired by a clean-up" in text_of(client.get(f"{here}?version=1"), 404)
    assert client.get(f"{here}/gallery").text.count("<img") == 3
    assert len(list(project.store.list("thumbnails/"))) == 4


def test_the_dataset_page_counts_what_each_rule_left_out(project, client, here):
    project.add_three().set(select={"exclude": ["a.*", "<b>"], "holdout": ["b.*"]}).run()
    text = text_of(client.get(here))
    assert "Excluded inputs by rule exclude a.* 1" in text
    assert "Splits rows train 1 validation 1" in text


def test_the_gallery_pages_through_what_was_encoded_and_opens_no_video_or_shard(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep.store.tables.ROWS_PER_GROUP", 3)
    project.add_three()
    greys = np.array([0, 60, 120, 180, 240], np.uint8)[:, None, None, None]
    write_clip(project.source / "a.mp4", np.broadcast_to(greys, (5, 32, 48, 3)).copy())
    project.add("tall", width=32, height=48)
    project.run()
    rows = project.rows()
    assert pq.read_metadata(project.store.url_of(project.versions.get().samples)).num_row_groups == 2
    shutil.rmtree(project.source)
    shutil.rmtree(project.folder / "out/shards")
    monkeypatch.setattr(gallery, "PER_PAGE", 2)

    pages = [client.get(f"{here}/gallery", params=query) for query in ({}, {"page": 2}, {"bucket": "32x48x5"})]
    assert [re.findall(r"(\w+)\.mp4", page.text) for page in pages] == [["a", "b"], ["c"], ["tall"]]
    assert "A sign reads <mark>&#34;OPEN&#34;</mark>." in pages[0].text
    for row in (rows["a.mp4@0#0"], rows["b.mp4@0#0"]):
        shapes = [f"{name} {row[f'{name}_shape']}" for name in ("vae_latent", "text_embedding", "text_embedding_2")]
        assert " ".join(shapes) in text_of(pages[0])
    strip = np.asarray(Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', pages[0].text)[1]))))
    assert [np.median(third) for third in np.array_split(strip, 3, axis=1)] == pytest.approx([0, 120, 240], abs=5)


def test_no_request_can_name_a_key(project, client, here, monkeypatch):
    project.add_three().run()
    asked, real = [], LocalBackend.local_file
    monkeypatch.setattr(LocalBackend, "local_file", lambda self, key: asked.append(key) or real(self, key))
    for query, status in {"bucket=../notes": 404, "version=../1": 400, "version=-1": 404, "page=9": 404}.items():
        text_of(client.get(f"{here}/gallery?{query}"), status)
    assert set(asked) == {"versions/000001.json"}


def test_captions_and_names_stay_text_in_pages_and_csv(project, run_dag, client, here):
    project.set(max_rejected=0.9).add(HOSTILE, HOSTILE)
    for name in (f"={HOSTILE}", "@sum(1)", " -1"):
        project.add(name, frames=2)
    result = run_dag()
    for reply in (client.get(here), client.get(f"{here}/gallery"), report(client, result)):
        assert HOSTILE in text_of(reply)
        assert not re.search("<script|<b>x|https?://", reply.text)
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    for reply in (client.get(f"{here}/notices.csv"), report(client, result, "report/notices.csv")):
        rows = list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))
        names = {row["file_name"] for row in rows if row["kind"] == "rejection"}
        assert names == {f"'={HOSTILE}.mp4", "'@sum(1).mp4", "' -1.mp4"}
        assert not [cell for row in rows for cell in row.values() if cell.strip()[0] in "=+-@"]


def test_an_empty_dataset_and_an_unreachable_store_each_give_a_clear_page(project, checkpoint, client, here):
    away = Project(project.folder / "away", checkpoint, "away").set(output="s3://bucket/away")
    shutil.copy(away.file, project.folder)
    assert "No version yet Trigger the DAG" in text_of(client.get(here))
    assert "no version yet" in text_of(client.get(f"{here}/gallery"), 404)
    assert "The store cannot be reached s3://bucket/away" in text_of(client.get("datasets/away"), 503)
    assert re.search("away .* Its store cannot be read.* No version yet", text_of(client.get("")))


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
    assert "files cannot be read A clean-up" in text_of(report(client, published))
    assert "Only the DAGs of latentprep" in text_of(client.get("report?dag_id=other&run_id=1"))


def test_a_report_says_why_a_run_failed_even_if_the_store_is_away(project, run_dag, client):
    project.add_three().add("short", frames=2)
    failed = run_dag()
    project.set(output="s3://bucket/away")
    assert re.search("plan 1 of 4 inputs were rejected.*cannot be read s3://", text_of(report(client, failed)))


def test_damaged_tables_are_mended_or_passed_over_and_old_pins_stay_listed(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep_plugins.overview._VERSIONS_SHOWN", 1)
    project.add_three().run()
    pin(project.store, 1)
    project.remove("b")
    project.run()
    project.store.delete([project.versions.get().samples])
    project.remove("c")
    project.run()
    project.store.delete([project.versions.get().warnings])
    assert "A refresh mends" in text_of(client.get(here), 502)
    project.run()
    page = client.get(here)
    assert ("1 pinned" in text_of(page), "?version=2" in page.text) == (True, False)
    assert "cannot be compared with version 2" in text_of(client.get(f"{here}?version=3"))


def test_the_pages_read_only_the_samples_that_they_show(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep.store.tables.ROWS_PER_GROUP", 30)
    draw = random.Random(0)
    project.add_lines(1)
    lines = [f"clip.mp4,{draw.randbytes(4000).hex()}" for _ in range(120)]
    for count in (119, 120):
        (project.source / "lines.csv").write_text("\n".join(["path,caption", *lines[:count]]))
        project.run()
    table, traffic = project.store.stat(project.versions.get().samples), Traffic(monkeypatch)
    assert "1 row added" in text_of(client.get(here))
    assert table.key not in traffic.bytes_read
    assert client.get(f"{here}/gallery").text.count("<article") == 24
    assert traffic.bytes_read[table.key] < table.size / 2


def test_the_gallery_shows_the_same_after_features_are_dropped(project, client, here):
    project.add_three().run()
    before = text_of(client.get(f"{here}/gallery"))
    cleanup(project.store, Policy(drop_features=True), delete=True)
    assert text_of(client.get(f"{here}/gallery")) == before


def test_a_version_of_format_1_has_the_same_page_without_a_stored_summary(project, client, here):
    project.add_three().run()
    project.caption("b", "Edited.")
    project.run()
    with_summary = text_of(client.get(here))
    project.store.write("versions/000002.json", project.versions.get().model_copy(update={"summary": None}).dump())
    assert text_of(client.get(here)) == with_summary
    cleanup(project.store, Policy(1, 0, 0), delete=True)
    assert "The version before it has expired" in text_of(client.get(here))


@pytest.mark.parametrize("lost", [2, 3])
def test_a_version_whose_file_is_damaged_is_named_and_hides_no_other(project, client, lost):
    project.add_three()
    for caption in ("One.", "Two.", "Three."):
        project.caption("b", caption)
        project.run()
    project.store.write(f"versions/{lost:06}.json", b"")
    shown = client.get(f"datasets/{project.settings['name']}")
    assert (shown.status_code, f"damaged or gone: {lost}." in shown.text) == (200, True)
