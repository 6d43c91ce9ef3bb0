"""A real scheduler, started by `latentprep up`, building in MinIO."""

from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.support.airflow_server import Airflow
from tests.support.servers import SECRET_KEY

pytestmark = pytest.mark.services


@pytest.fixture
def airflow(project, new_bucket):
    bucket = new_bucket("minio")
    project.add_three().upload_source(f"{bucket}/raw").set(output=f"{bucket}/signs", schedule="0 3 * * *")
    (project.folder / "typo.yaml").write_text("nmae: typo")
    airflow = Airflow(project.folder)
    try:
        airflow.log_in()
        yield airflow
    finally:
        airflow.stop()


def test_scheduled_triggered_and_backfilled_runs_publish_and_ctrl_c_stops_everything(project, airflow):
    airflow.wait_for_dag("typo_yaml_broken")
    airflow.call("/api/v2/dags/signs_refresh", {"is_paused": False}, "PATCH")
    assert [(run["run_type"], run["state"]) for run in airflow.finished_runs("signs_refresh")] == [
        ("scheduled", "success")
    ]
    project.caption("b", "Edited.")
    project.upload_source(project.settings["source"])
    airflow.trigger("signs_refresh")
    assert airflow.finished_runs("signs_refresh", 2)[1]["state"] == "success"

    # Airflow's own backfill: both runs see the same new clip, and overlap.
    project.add("d")
    project.upload_source(project.settings["source"])
    start = datetime(2024, 1, 1, tzinfo=UTC)
    dates = {"from_date": start.isoformat(), "to_date": (start + timedelta(days=2)).isoformat()}
    airflow.call("/api/v2/backfills", {"dag_id": "signs_refresh", "max_active_runs": 2, **dates})
    runs = airflow.finished_runs("signs_refresh", 4)
    first, second = [run for run in runs if run["run_type"] == "backfill"]
    assert max(first["start_date"], second["start_date"]) < min(first["end_date"], second["end_date"])
    assert ({run["state"] for run in runs}, project.versions.numbers()) == ({"success"}, [1, 2, 3])
    project.assert_as_from_scratch()

    events = airflow.call("/api/v2/assets/events?order_by=timestamp")["asset_events"]
    assert [(event["name"], event["extra"]["version"]) for event in events] == [("signs", n) for n in (1, 2, 3)]
    assert project.rows()["b.mp4@0#0"]["caption"] == "Edited."
    logs = [path for path in (project.folder / ".airflow").rglob("*") if path.is_file()]
    assert not [path for path in logs if SECRET_KEY.encode() in path.read_bytes()]

    family = airflow.family()
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}
    assert airflow.stop() == 0
    assert not [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
