"""A person's way through `latentprep up`, in Chromium. The store is in MinIO, behind an Airflow connection."""

import json
import re
from contextlib import ExitStack

import boto3
import pytest

from tests.support import servers
from tests.support.airflow_server import Airflow
from tests.support.browser import expect, log_in, logged_in
from tests.support.project import ROOT
from tests.support.servers import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.services

# It stands in for examples/train.py, which has tests of its own.
TRAIN = """
import sys
from pathlib import Path
from latentprep.store.locations import open_backend
from latentprep.store.versions import Versions

output, folder, _, version = sys.argv[1:]
Path(folder).write_text(f"{Versions(open_backend(output)).get(int(version)).rows} rows")
"""


@pytest.fixture
def minio_server(tmp_path_factory, monkeypatch):
    """One of its own, which the test can close."""
    with ExitStack() as running:
        running.endpoint = running.enter_context(servers.minio(tmp_path_factory.mktemp("minio")))
        boto3.client("s3", endpoint_url=running.endpoint).create_bucket(Bucket="latents")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        yield running


def add_training_dag(folder, endpoint):
    """Gives Airflow the example DAG as a second bundle. Only that DAG's processes get the store's keys."""
    (training := folder / "training").mkdir()
    variables = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "AWS_ENDPOINT_URL": endpoint}
    example, variables["LORA_FOLDER"] = (ROOT / "examples/train_dag.py").read_text(), str(folder)
    (training / "train_dag.py").write_text(f"{example}\nos.environ.update({variables})\n")
    (training / "train.py").write_text(TRAIN)
    kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
    places = {"dags-folder": {}, "training": {"path": str(training)}}
    bundles = [{"name": name, "classpath": kind, "kwargs": kwargs} for name, kwargs in places.items()]
    (folder / ".airflow").mkdir()
    (folder / ".airflow/airflow.cfg").write_text(
        f"[dag_processor]\ndag_bundle_config_list = {json.dumps(bundles)}\n"
        f"[api_auth]\njwt_secret = {'j' * 64}\n[api]\nsecret_key = {'s' * 64}\n[core]\nfernet_key = {'f' * 43}=\n"
    )


@pytest.fixture
def airflow(project, minio_server):
    project.add_three().add("short", frames=2)
    captions = {name: (project.source / f"{name}.txt").read_text() for name in ("a", "b", "c", "short")}
    lines = [*captions.items(), *(("c", f"Take {number}.") for number in range(24))]  # two pages of the gallery
    manifest = "\n".join(json.dumps({"path": f"{name}.mp4", "caption": caption}) for name, caption in lines)
    (project.source / "clips.jsonl").write_text(manifest)
    project.set(
        source=f"{project.source}/clips.jsonl", output="s3://latents/signs", aws_conn_id="store", max_rejected=0
    )
    add_training_dag(project.folder, minio_server.endpoint)
    connection = {"connection_id": "store", "conn_type": "aws", "login": ACCESS_KEY, "password": SECRET_KEY}
    airflow = Airflow(project.folder)
    try:
        airflow.log_in()
        airflow.call("/api/v2/connections", connection | {"extra": json.dumps({"endpoint_url": minio_server.endpoint})})
        airflow.wait_for_dag("signs_refresh")
        airflow.wait_for_dag("train_signs")
        airflow.call("/api/v2/dags/train_signs", {"is_paused": False}, "PATCH")
        yield airflow
    finally:
        airflow.stop()


def heading(frame, name):
    return expect(frame.get_by_role("heading", name=name))


def trigger_and_watch_the_report(page, frame):
    page.goto("/plugin/datasets")
    frame.get_by_role("link", name="Trigger its DAG").click()
    page.get_by_test_id("trigger-dag-button").click()
    page.locator("label:has(input[name=element_force])").click()  # one clip is rejected
    page.get_by_test_id("trigger-dag-submit").click()
    page.wait_for_url(re.compile("/runs/"))
    run = page.url.partition("?")[0]
    page.goto(f"{run}/plugin/latentprep-report")
    heading(frame, "Under way").to_be_visible()
    heading(frame, "Published version 1").to_be_visible(timeout=400_000)  # with no reload of ours

    page.goto(f"{run}/tasks/encode_vae/mapped/0/details")
    expect(page.get_by_text("1 of 1: 3 clips").first).to_be_visible()
    page.goto(page.get_by_role("link", name="Report", exact=True).get_attribute("href"))
    expect(frame.get_by_text("Passed", exact=True)).to_have_count(2)
    with page.expect_download() as download:
        frame.get_by_text("Download CSV").click()
    assert '"too_short","short.mp4"' in download.value.path().read_text()
    return page.url


def go_back_after_a_reload(page, frame):
    page.get_by_role("link", name="Datasets").first.click()
    frame.get_by_role("link", name="signs", exact=True).click()
    frame.get_by_role("link", name="Gallery").click()
    frame.get_by_role("link", name="Next").click()
    expect(frame.get_by_text("Page 2 of 2")).to_be_visible()
    page.reload()
    for shown in ("Page 2 of 2", "Page 1 of 2", "Use it in a training job"):
        expect(frame.get_by_text(shown)).to_be_visible()
        page.go_back(wait_until="commit")
    heading(frame, "Datasets").to_be_visible()
    for shown in ("Use it in a training job", "Page 1 of 2"):
        page.go_forward(wait_until="commit")
        expect(frame.get_by_text(shown)).to_be_visible()


def search_and_open_a_sample(page, frame):
    expect(frame.locator("mark")).to_have_text(['"OPEN"', "“EXIT”"])
    expect(frame.locator("img").first).to_have_js_property("naturalHeight", 32)
    frame.get_by_role("searchbox").fill("long DOOR")
    page.keyboard.press("Enter")
    expect(frame.get_by_text("1 of 27 rows found")).to_be_visible()
    frame.get_by_role("link", name="c.mp4").click()
    for position in ("0%", "50%", "100%"):
        servers.wait_for(
            lambda at=position: (
                frame.locator(".film").evaluate("e => getComputedStyle(e).objectPosition").startswith(at)
            ),
            30,
            f"the film to reach {position}",
            every=0.01,
        )

    # Airflow's own switch, while the system stays light.
    expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.evaluate("localStorage.setItem('theme', 'dark')")
    page.reload()
    expect(frame.locator("body")).to_have_css("background-color", "rgb(10, 17, 32)")


def go_back_after_a_logout(page, frame, airflow):
    other_tab = page.context.new_page()
    other_tab.goto("/latentprep/datasets/signs/gallery")
    other_tab.get_by_role("link", name="a.mp4").click()
    expect(other_tab.get_by_text("What the VAE was given")).to_be_visible()
    page.request.get("/api/v2/auth/logout")
    other_tab.go_back()
    heading(other_tab, "Log in first").to_be_visible()
    other_tab.close()

    # Airflow's own page may find out first, and then shows its form by itself.
    page.go_back(wait_until="commit")
    form, link = page.locator("input[name=username]"), frame.get_by_role("link", name="Log in")
    servers.wait_for(lambda: form.is_visible() or link.is_visible(), 60, "the login")
    if not form.is_visible():
        link.click()
    log_in(page, airflow)


def fit_a_phone(page):
    page.set_viewport_size({"width": 400, "height": 800})
    past_the_side = "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > 400).length"
    for path in ("", "datasets/signs", *(f"datasets/signs/{each}" for each in ("gallery", "sample", "notices"))):
        page.goto(f"/latentprep/{path}")
        assert ("signs" in page.inner_text("body"), page.evaluate(past_the_side)) == (True, 0), path
    page.set_viewport_size({"width": 1440, "height": 900})


def test_a_person_builds_a_dataset_finds_a_clip_and_is_told_what_is_wrong(project, airflow, minio_server):
    with logged_in(airflow, color_scheme="null") as page:
        frame = page.frame_locator("iframe")
        report = trigger_and_watch_the_report(page, frame)
        go_back_after_a_reload(page, frame)
        search_and_open_a_sample(page, frame)
        go_back_after_a_logout(page, frame, airflow)
        fit_a_phone(page)

        (trained,) = airflow.finished_runs("train_signs")
        assert (trained["run_type"], trained["state"]) == ("asset_triggered", "success")
        assert (project.folder / "signs-1").read_text() == "27 rows"

        minio_server.close()
        page.goto("/plugin/datasets")
        frame.get_by_role("link", name="See why").click()
        heading(frame, "The store cannot be reached").to_be_visible()
        page.goto(report)
        heading(frame, "Published version 1").to_be_visible()
        expect(frame.get_by_text("the server cannot be reached")).to_be_visible()

        project.set(max_rejectd=0.1)
        for address in (report, "/plugin/datasets"):
            page.goto(address)
            expect(frame.get_by_text(re.compile("max_rejectd.*max_rejected"))).to_be_visible()
