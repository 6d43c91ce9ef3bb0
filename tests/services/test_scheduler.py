"""A real scheduler, started by `latentprep up`, building in MinIO."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import psutil
import pytest

from latentprep.schema.errors import PassingFault
from latentprep.store import holders
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from tests.support.airflow_server import Airflow
from tests.support.servers import SECRET_KEY, wait_for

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


def task_of(airflow, run, name):
    return airflow.call(f"{path_of(run)}/taskInstances?task_id={name}")["task_instances"][0]


def path_of(run):
    return f"/api/v2/dags/signs_refresh/dagRuns/{quote(run['dag_run_id'])}"


def clear_publish(airflow, run):
    which = {"dag_run_id": run["dag_run_id"], "task_ids": ["publish"], "only_failed": False, "dry_run": False}
    airflow.call("/api/v2/dags/signs_refresh/clearTaskInstances", which)
    wait_for(lambda: task_of(airflow, run, "publish")["state"] == "skipped", 120, "publish", every=1)
    airflow.finished_runs("signs_refresh")


def set_paused(airflow, is_paused):
    airflow.call("/api/v2/dags/signs_refresh", {"is_paused": is_paused}, "PATCH")


def busy_tasks(airflow, run):
    tasks = airflow.call(f"{path_of(run)}/taskInstances")["task_instances"]
    return [task for task in tasks if task["state"] in ("scheduled", "queued", "running")]


def halted_run(project, airflow):
    """Gives a run that holds its lease, and has no task running."""
    set_paused(airflow, False)
    run = airflow.trigger("signs_refresh")
    wait_for(lambda: holders.listed(project.store), 120, "the lease")
    set_paused(airflow, True)
    wait_for(lambda: all(t["state"] == "scheduled" for t in busy_tasks(airflow, run)), 120, "its tasks", every=1)
    with pytest.raises(PassingFault, match=f"the Airflow run {re.escape(run['dag_run_id'])} of signs_refresh"):
        cleanup(project.store, Policy(), delete=True)
    return run


def cancel_a_running_task(project, airflow):
    """The DAG is paused, so the run stays open and the task itself must let go. A clean-up's lease keeps it busy."""
    run, key = halted_run(project, airflow), holders.key_of("cleanups", "planted")
    project.store.write(key, holders.Term(until=datetime.now(UTC) + timedelta(hours=1)).dump())
    set_paused(airflow, False)

    def log():
        files = (project.folder / ".airflow/logs/dag_id=signs_refresh" / f"run_id={run['dag_run_id']}").rglob("*.log")
        return "".join(file.read_text() for file in files)

    wait_for(lambda: "Waiting for a clean-up" in log(), 120, "a task to say that it waits")
    set_paused(airflow, True)
    (task,) = busy_tasks(airflow, run)
    airflow.call(f"{path_of(run)}/taskInstances/{task['task_id']}", {"new_state": "failed"}, "PATCH")
    wait_for(lambda: "The task was told to stop" in log(), 60, "the task to stop")
    assert holders.listed(project.store, "runs") == []
    project.store.delete([key])
    airflow.call(path_of(run), {"state": "failed"}, "PATCH")


def cancel_a_run_between_two_tasks(project, airflow):
    airflow.call(path_of(halted_run(project, airflow)), {"state": "failed"}, "PATCH")
    wait_for(lambda: not holders.listed(project.store), 30, "the lease to be ended")
    assert cleanup(project.store, Policy(), delete=True).deleted


def test_runs_publish_once_each_cancelled_ones_let_go_and_ctrl_c_stops_everything(project, airflow):
    airflow.wait_for_dag("typo_yaml_broken")
    set_paused(airflow, False)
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

    clear_publish(airflow, runs[0])
    assert airflow.call("/api/v2/assets/events")["total_entries"] == 3
    cancel_a_running_task(project, airflow)
    cancel_a_run_between_two_tasks(project, airflow)

    family = airflow.family()
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}
    assert airflow.stop() == 0
    assert not [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
