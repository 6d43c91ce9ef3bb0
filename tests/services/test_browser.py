"""A person's way through `latentprep up`, in Chromium. The store is in MinIO, behind an Airflow connection."""

import json
import os
import re

import pytest

from tests.support.airflow_server import Airflow
from tests.support.browser import expect, logged_in
from tests.support.servers import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.services


@pytest.fixture
def airflow(project, new_bucket, monkeypatch):
    project.add_three().add("short", frames=2)
    project.set(output=f"{new_bucket('minio')}/signs", aws_conn_id="store")
    extra = {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    connection = {"connection_id": "store", "conn_type": "aws", "login": ACCESS_KEY, "password": SECRET_KEY}
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    airflow = Airflow(project.folder)
    try:
        airflow.log_in()
        airflow.call("/api/v2/connections", connection | {"extra": json.dumps(extra)})
        airflow.wait_for_dag("signs_refresh")
        yield airflow
    finally:
        airflow.stop()


def test_a_refresh_is_triggered_from_the_form_and_seen_in_the_report_and_the_gallery(airflow):
    with logged_in(airflow, color_scheme="null") as page:
        page.goto("/dags/signs_refresh")
        page.get_by_test_id("trigger-dag-button").click()
        page.locator("label:has(input[name=element_force])").click()  # one clip in four is rejected
        page.get_by_test_id("trigger-dag-submit").click()
        page.wait_for_url(re.compile("/runs/"))
        assert airflow.finished_runs("signs_refresh")[0]["state"] == "success"

        page.goto(f"{page.url.partition('?')[0]}/tasks/encode_vae/mapped/0/details")
        expect(page.get_by_text("1 of 1: 3 clips").first).to_be_visible()
        page.goto(page.get_by_role("link", name="Report", exact=True).get_attribute("href"))
        frame = page.frame_locator("iframe")
        expect(frame.get_by_role("heading", name="Published version 1")).to_be_visible()
        expect(frame.get_by_text("Passed", exact=True)).to_have_count(2)
        with page.expect_download() as download:
            frame.get_by_text("Download CSV").click()
        assert '"too_short","short.mp4"' in download.value.path().read_text()

        page.get_by_role("link", name="Datasets").click()
        frame.get_by_role("link", name="signs", exact=True).click()
        frame.get_by_role("link", name="Gallery").click()
        expect(frame.locator("mark")).to_have_text(['"OPEN"', "“EXIT”"])
        expect(frame.locator("img").first).to_have_js_property("naturalHeight", 32)

        # Airflow's own switch, while the system stays light.
        expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        page.evaluate("localStorage.setItem('theme', 'dark')")
        page.reload()
        expect(frame.locator("body")).to_have_css("background-color", "rgb(10, 17, 32)")

        page.context.clear_cookies()
        assert page.request.get("/latentprep/datasets/signs").status == 401
