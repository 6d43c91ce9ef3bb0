"""The trigger form's params, retries, and the backfill and clean-up DAGs."""

from unittest.mock import Mock

import pytest
from airflow.sdk.exceptions import AirflowSkipException

from latentprep.schema.errors import PassingFault
from latentprep.store import holders
from latentprep_dags.factory import build_dags
from latentprep_operators import steps
from tests.support.project import flip_bit


def test_a_dry_run_is_green_and_encodes_and_publishes_nothing(project, run_dag, calls):
    project.add_three()
    result = run_dag(dry_run=True)
    assert (result.state, result.events, calls.take(), project.versions.numbers()) == ("success", [], {}, [])
    assert {"vae": 3, "qwen": 3, "byt5": 2} in result.xcoms
    assert list(project.store.list(holders.FOLDER)) == []


@pytest.mark.parametrize(("kind", "first"), [("refresh", "scan"), ("backfill", "scan"), ("cleanup", "cleanup")])
def test_a_misspelt_param_fails_at_once(project, run_dag, kind, first):
    project.add_three().run()
    result = run_dag(kind, dryrun=True)
    assert (result.state, result.in_state("failed"), result.tries[first]) == ("failed", {first}, 1)


def test_publish_that_is_cleared_in_an_old_run_sends_no_event(project, run_dag):
    project.add_three()
    old = run_dag()
    project.caption("b", "Edited.")
    project.run()
    context = {"ti": Mock(**{"xcom_pull.return_value": project.versions.get(1).commit}), "outlet_events": {}}
    with pytest.raises(AirflowSkipException, match="Version 1 gets no Asset event, since 2 is newer"):
        build_dags()[old.dag_id].get_task("publish").execute(context)
    assert project.versions.numbers() == [1, 2]


def test_force_overrides_a_guard(project, run_dag):
    project.add_three().add("short", frames=2)
    assert run_dag(force=True).events[0][1]["rows"] == 3


def test_a_passing_fault_is_left_to_airflow_to_retry(project, monkeypatch):
    from latentprep_dags.factory import build_dags

    def outage(*_):
        raise PassingFault("503")

    scan = build_dags()[f"{project.settings['name']}_refresh"].get_task("scan")
    monkeypatch.setattr(steps.ScanOperator, "work", outage)
    with pytest.raises(PassingFault):  # and not AirflowFailException, which forbids another try
        scan.execute({"ti": Mock()})
    assert scan.retries == 2


def test_the_backfill_dag_publishes_and_the_cleanup_dag_deletes_only_when_asked(project, run_dag, calls):
    project.add_three().run()
    calls.take()
    project.set(storage_dtype="bfloat16")
    result = run_dag("backfill")
    assert (result.events[0][1]["version"], calls.take()) == (2, {})
    assert {"validate_schema", "check_collator"} <= result.in_state("success")
    for conf, shards in [({}, 2), ({"delete": True}, 1)]:
        assert run_dag("cleanup", keep=1, keep_days=0, orphan_days=0, **conf).state == "success"
        assert len(list(project.store.list("shards/"))) == shards


def test_a_run_that_finds_a_damaged_feature_triggers_another_which_mends_it(project, run_dag, calls):
    project.add_three().set(storage_dtype="bfloat16").run()  # so that no row holds the feature
    flip_bit(project.store, f"features/{project.samples()[0].features['vae']}.safetensors")
    project.add("short", frames=2)
    project.caption("b", "Edited.")
    first = run_dag(force=True)
    assert (first.state, first.events, first.tasks["start_again"]) == ("success", [], ["success"])
    calls.take()
    second = run_dag(**first.triggered[0])  # it inherits `force`
    assert (second.events[0][1]["version"], second.triggered, calls.take()) == (2, [], {"vae": 1})
