import csv
import io
import random
import re
import shutil
from pathlib import Path

import pytest
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity

from latentprep.store.local import LocalBackend
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import pin
from latentprep_plugins.app import app
from tests.support.pages import ids_in, links_in, report, text_of
from tests.support.project import Project
from tests.support.traffic import Traffic

COMPATIBILITY = Path(__file__).parents[1] / "compatibility"
RELEASED = ["hunyuan-image-3", "hunyuan-video-1.5-i2v", "wan-2.1"]
HOSTILE = '<script>alert(1)<script> {{ 7*7 }} "<b>x<b>"'


def test_every_route_needs_a_login_and_the_right_to_read_the_datasets_dag(project, run_dag, client, monkeypatch):
    project.add_three()
    name, result = project.settings["name"], run_dag()

    def walk():
        query = {"dag_id": result.dag_id, "run_id": result.run_id}
        assert all(route.methods == {"GET"} for route in app.routes)
        return {route.path: client.get(route.path.format(name=name), params=query) for route in app.routes}

    assert {(reply.status_code, reply.headers["Cache-Control"]) for reply in walk().values()} == {(200, "no-store")}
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
    assert 'href="/api/v2/auth/login?next=' in client.get("").text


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
        "2 added , 1 removed , 1 changed",
        "2 rows added tall.mp4@0#0 added A clip of tall. wide.mp4@0#0 added A clip of wide. 1 row removed b.mp4@0#0",
        f'a.mp4@0#0 changed: caption, qwen, byt5 Before A sign reads "OPEN". After {"x" * 120}',
        "1 rejected too_short short.mp4: ",
        f"latentprep.dataloader({project.store.url!r}, version=2)",
    ]:
        assert expected in page
    assert "67% have quoted text" in text_of(client.get(f"{here}?version=1"))
    cleanup(project.store, Policy(1, 0, 0), delete=True)
    assert "1 row removed b.mp4@0#0" in text_of(client.get(here))
    assert "expired by a clean-up" in text_of(client.get(f"{here}?version=1"), 404)
    assert client.get(f"{here}/gallery").text.count("<img") == 4
    assert len(list(project.store.list("thumbnails/"))) == 4


def test_the_dataset_page_counts_what_each_rule_left_out(project, client, here):
    project.add_three().set(select={"exclude": ["a.*", "<b>"], "holdout": ["b.*"]}).run()
    text = text_of(client.get(here))
    assert "Excluded inputs by rule exclude a.* 1" in text
    assert "Splits rows train 1 validation 1" in text


def test_no_request_can_name_a_key(project, client, here, monkeypatch):
    project.add_three().run()
    asked, real = [], LocalBackend.local_file
    monkeypatch.setattr(LocalBackend, "local_file", lambda self, key: asked.append(key) or real(self, key))
    for query, status in {"bucket=../notes": 404, "version=../1": 400, "version=-1": 404, "page=9": 404}.items():
        text_of(client.get(f"{here}/gallery?{query}"), status)
    text_of(client.get(f"{here}/sample?id=../notes"), 404)
    assert set(asked) == {"versions/000001.json", project.versions.get().summary.search.names}


def test_captions_and_names_stay_text_in_pages_and_csv(project, run_dag, client, here):
    project.set(max_rejected=0.9).add(HOSTILE, HOSTILE)
    for name in (f"={HOSTILE}", "@sum(1)", " -1"):
        project.add(name, frames=2)
    result = run_dag()
    pages = [client.get(here + page) for page in ("", "/gallery", "/sample", "/notices")]
    for reply in (*pages, client.get(f"{here}/gallery", params={"q": HOSTILE}), report(client, result)):
        assert HOSTILE in text_of(reply)
        assert not re.search("<script>|<b>x|https?://", reply.text)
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
    assert ids_in(client.get(f"{here}/gallery?q={lines[0][-20:]}")) == []
    assert traffic.bytes_read[table.key] < table.size / 2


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
    assert (shown.status_code, f"version {lost} is damaged or gone." in shown.text) == (200, True)


def test_all_changes_can_be_paged_through_with_the_words_that_differ(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep_plugins.changes.PER_PAGE", 4)
    project.add_lines(12).run()
    project.add_lines(11, edited=range(2, 9)).run()
    assert "1 removed , 7 changed" in text_of(client.get(here))
    assert "See all 7" in text_of(client.get(here))
    pages = [client.get(f"{here}/changes", params={"how": "changed", "page": number}) for number in (1, 2)]
    assert [ids_in(page) for page in pages] == [[f"clip.mp4@0#{n}" for n in part] for part in (range(2, 6), (6, 7, 8))]
    assert re.search("<del>Caption </del>0002.*<ins>Edited </ins>0002", pages[0].text)
    removed = client.get(f"{here}/changes?how=removed")
    assert "clip.mp4@0#11 removed Caption 0011." in text_of(removed)
    assert "Caption 0011." in text_of(client.get(f"http://airflow{links_in(removed, 'sample')[0]}"))
    assert "first version" in text_of(client.get(f"{here}/changes?version=1"))


def test_all_rejections_can_be_paged_through_and_searched(project, client, here, monkeypatch):
    monkeypatch.setattr("latentprep_plugins.notices.PER_PAGE", 4)
    project.set(max_rejected=1).add("good")
    project.add("short", frames=2)
    for number in range(6):
        (project.source / f"Bare-{number}.mp4").touch()
    project.run()
    (see_all,) = links_in(client.get(here), "notices")
    pages = [text_of(client.get(f"http://airflow{see_all}&page={number}")) for number in (1, 2)]
    assert [re.findall(r"(\S+)\.mp4 rejected", page) for page in pages] == [
        ["Bare-0", "Bare-1", "Bare-2", "Bare-3"],
        ["Bare-4", "Bare-5"],
    ]
    assert re.findall(r"(\S+)\.mp4 rejected", text_of(client.get(f"{here}/notices?q=bare-5"))) == ["Bare-5"]


def test_the_last_run_is_told_from_a_dry_run_and_from_the_command_line(project, run_dag, client, here):
    project.add_three()
    assert f'href="/dags/{project.settings["name"]}_refresh"' in client.get(here).text
    run_dag(dry_run=True)
    for page in (text_of(client.get(here)), text_of(client.get(""))):
        assert ("dry run, just now" in page.replace(" ,", ","), "success" in page, "mount" in page) == (
            True,
            False,
            False,
        )
    project.run()
    assert all("from the command line" in text_of(client.get(path)) for path in (here, ""))
    run_dag()
    assert "Last run success" in text_of(client.get(here))
    shutil.rmtree(project.folder / "out")
    assert "mounted in the API server" in text_of(client.get(here))


@pytest.mark.parametrize("stored", ["store-1/out", "store-2/out", *(f"store-1-release/{name}" for name in RELEASED)])
def test_what_earlier_releases_stored_has_every_page_and_is_not_written_to(project, client, stored):
    shutil.copytree(COMPATIBILITY / stored, project.folder / "out")
    version, before = project.versions.get(), sorted(project.store.list())
    project.set(name=version.dataset)
    there, sample = f"datasets/{version.dataset}", project.samples()[-1]
    for page in ("", "/changes", "/notices", "/sample"):
        text_of(client.get(there + page))
    assert sample.id in ids_in(client.get(f"{there}/gallery", params={"q": sample.caption}))
    assert sorted(project.store.list()) == before
