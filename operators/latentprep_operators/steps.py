"""The operators of the tasks that do more than perform a step: those that begin and end a run, and the clean-up."""

from dataclasses import asdict
from typing import Any, Literal

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from latentprep.pipeline.artifacts import Exports, Request
from latentprep.pipeline.report import Report, report_of
from latentprep.pipeline.run import MAX_ATTEMPTS, Run
from latentprep.pipeline.step import Step
from latentprep.pipeline.steps.scan import scan
from latentprep.schema.errors import RunFailed
from latentprep.store.versions import Versions
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep_operators.base import OUTCOME, DatasetOperator, StepOperator
from latentprep_operators.connections import hub_token_set
from latentprep_operators.params import build_params, cleanup_params, refuse_unknown_params

RESTART_OF = "restart_of"  # in the conf of a run that start_again triggered: the earlier run's id


class ScanOperator(DatasetOperator):
    def __init__(self, *, kind: Literal["refresh", "backfill"], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind = kind

    def work(self, context: Context) -> str:
        request = self._request(context)
        with hub_token_set(self.dataset):
            run = scan(self.dataset, request, self.opener(self.dataset.output), self.opener, self.progress)
        run.lease.leave()
        self.log.info("The run's files are in %s", run.store.url_of(run.folder.key("")))
        return run.id

    def _request(self, context: Context) -> Request:
        refuse_unknown_params(context, [*build_params(), RESTART_OF])
        params, label = context["params"], context["run_id"]
        if earlier := params.get(RESTART_OF):
            # Still the same request: a scheduled run that starts again has not become a run by hand.
            request = Run.open(self.dataset.output, earlier, self.opener, self.progress).settings.request
            return request.model_copy(update={"attempt": request.attempt + 1, "label": label})
        unattended = self.kind == "refresh" and context["dag_run"].run_type != "manual"
        return Request(
            kind=self.kind, dry_run=params["dry_run"], force=params["force"], unattended=unattended, label=label
        )


class PublishOperator(StepOperator):
    def perform(self, run: Run, step: Step, context: Context) -> dict[str, Any]:
        run.perform(step)
        run.finish()
        report = self._logged_report(run)
        context["ti"].xcom_push(key=OUTCOME, value=report.model_dump(include={"state", "version"}))
        if not report.changed:
            # Airflow sends the Asset event for any task that succeeds.
            raise AirflowSkipException(f"Nothing to publish ({report.state}). The newest version is {report.version}.")
        if (newest := Versions(run.store).head().next_number - 1) != report.version:
            # As when this task is cleared in an old run. A DAG that the event starts would train on the old rows.
            raise AirflowSkipException(f"Version {report.version} gets no Asset event, since {newest} is newer.")
        for asset in self.outlets:
            context["outlet_events"][asset].extra = report.model_dump(include={"version", "rows", "output", "stand_in"})
        return report.model_dump(include={"version", "rows", "encoded"})

    def idle(self, run: Run | None, context: Context) -> None:
        if run is None:
            raise AirflowSkipException("The run is held. The log of scan says why.")
        run.lease.release()
        if (reason := run.abandoned()) is None:
            self._logged_report(run)
            raise AirflowSkipException("This is a dry run.")
        if run.settings.request.attempt >= MAX_ATTEMPTS:
            raise RunFailed(f"{reason} The run has been tried {MAX_ATTEMPTS} times, and now gives up.")
        context["ti"].xcom_push(key=RESTART_OF, value=run.id)
        raise AirflowSkipException(f"{reason} start_again triggers a new run.")

    def _logged_report(self, run: Run) -> Report:
        report = report_of(run, most_accepted=0)
        for rejection in report.rejected[:100]:
            self.log.warning("Rejected (%s) %r", rejection.reason, str(rejection))
        self.log.info("Report: %s", report.model_dump_json(exclude={"accepted", "rejected", "warnings"}))
        return report


class ExportOperator(StepOperator):
    """It follows publish, which has ended the run's lease. So it ends the one that it takes."""

    def perform(self, run: Run, step: Step, context: Context) -> None:
        run.perform(step)
        run.lease.release()
        found = Exports(run.folder).done.find()  # none, if the file got its exports after the run began
        for done in found.exports if found else ():
            self.log.info("%s", "\n".join([str(done), *done.commands, *done.notes]))
            for warning in done.warnings:
                self.log.warning("%s", warning)

    def idle(self, run: Run | None, context: Context) -> None:
        if run:
            run.lease.release()
        super().idle(run, context)


class StartAgainOperator(TriggerDagRunOperator):
    """A DAG cannot loop, so a run that must go back to scan triggers another."""

    def execute(self, context: Context) -> None:
        if not (run_id := context["ti"].xcom_pull(task_ids="publish", key=RESTART_OF)):
            raise AirflowSkipException("The run does not have to start again.")
        self.conf = {RESTART_OF: run_id}
        super().execute(context)


class CleanupOperator(DatasetOperator):
    def work(self, context: Context) -> dict[str, Any]:
        refuse_unknown_params(context, cleanup_params())
        params, store = context["params"], self.opener(self.dataset.output)
        Versions(store).newest_of(self.dataset.name)
        policy = Policy(params["keep"], params["keep_days"], params["orphan_days"], params["drop_features"])
        done = asdict(cleanup(store, policy, params["delete"], self.progress))
        self.log.info("%s: %s", "Cleaned up" if params["delete"] else "Dry run, nothing was deleted", done)
        return done
