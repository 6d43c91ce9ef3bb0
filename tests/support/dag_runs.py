"""One run of a DAG under `dag.test()`, and what Airflow recorded of it."""

import sys
import time
from collections import defaultdict
from datetime import timedelta
from unittest.mock import patch

from airflow.models.asset import AssetEvent
from airflow.models.dagrun import DagRun
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.xcom import XComModel
from airflow.serialization.serialized_objects import DagSerialization
from airflow.utils.session import create_session
from jsonschema import Draft202012Validator
from sqlalchemy import select

from latentprep_dags.factory import build_dags


def _briefly(seconds, sleep=time.sleep):
    sleep(min(seconds, 0.01) if sys._getframe(1).f_code.co_name == "test" else seconds)


class DagResult:
    def __init__(self, name, kind, conf):
        dag = build_dags()[f"{name}_{kind}"]
        self.serialized = DagSerialization.to_json(dag)
        for task in dag.tasks:
            task.retry_delay = timedelta(0)
        # It would pause for a second whenever a task is skipped, and check each param's schema for every task.
        with patch("time.sleep", _briefly), patch.object(Draft202012Validator, "check_schema"):
            run = dag.test(run_conf=conf)
        self.state, self.dag_id, self.run_id, self.labels = run.state, run.dag_id, run.run_id, defaultdict(list)
        self.tasks, self.tries = defaultdict(list), {}
        with create_session(scoped=False) as session:
            for task in run.get_task_instances(session=session):
                self.tasks[task.task_id].append(task.state)
                self.labels[task.task_id].append(task.rendered_map_index)
                self.tries[task.task_id] = task.try_number
            events = select(AssetEvent).filter_by(source_dag_id=run.dag_id, source_run_id=run.run_id)
            self.events = [(event.asset.name, event.extra) for event in session.scalars(events)]
            xcoms = select(XComModel).filter_by(dag_id=run.dag_id, run_id=run.run_id)
            self.xcoms = [xcom.value for xcom in session.scalars(xcoms)]
            rendered = select(RenderedTaskInstanceFields).filter_by(dag_id=run.dag_id, run_id=run.run_id)
            self.rendered = [fields.rendered_fields for fields in session.scalars(rendered)]
            later = select(DagRun).filter(DagRun.dag_id == run.dag_id, DagRun.id > run.id)
            self.triggered = [triggered.conf for triggered in session.scalars(later)]

    def in_state(self, state):
        return {task for task, states in self.tasks.items() if state in states}
