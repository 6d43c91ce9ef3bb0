"""The operators of the refresh DAG."""

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException

from latentprep.report import report_of
from latentprep.steps.assemble import assemble
from latentprep.steps.caption_step import derive_texts
from latentprep.steps.check_collator import check_collator
from latentprep.steps.encode import encode
from latentprep.steps.layout import layout
from latentprep.steps.plan import plan
from latentprep.steps.probe import probe
from latentprep.steps.publish import publish
from latentprep.steps.run import Request, Run
from latentprep.steps.scan import scan
from latentprep.steps.validate_schema import validate_schema
from latentprep_operators.base import DatasetOperator, StepOperator


class ScanOperator(DatasetOperator):
    def work(self, context: Context) -> str:
        request = Request(label=context["run_id"])
        run = scan(self.dataset, request, self.opener(self.dataset.output), self.opener, self.progress)
        self.log.info("The run's files are in %s", run.store.url_of(run.key("")))
        return run.id


class BatchesOperator(StepOperator):
    """Lists a step's batches. Airflow can map only over a task's whole return value, so each map needs one."""

    def __init__(self, *, of: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.of = of

    def step(self, run: Run, context: Context) -> list[int]:
        return list(run.batches(self.of))


class _BatchOperator(StepOperator):
    def __init__(self, *, batch: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch = batch


class ProbeOperator(_BatchOperator):
    def step(self, run: Run, context: Context) -> None:
        probe(run, self.batch)


class CaptionOperator(StepOperator):
    """Runs the recipe's caption step whose name is the task's id."""

    def step(self, run: Run, context: Context) -> None:
        derive_texts(run, next(step for step in run.dataset.spec.caption_steps if step.name == self.task_id))


class PlanOperator(StepOperator):
    def step(self, run: Run, context: Context) -> dict[str, int]:
        planned = plan(run)
        self.log.info("%d inputs; buckets %s; to encode %s", planned.inputs, planned.buckets, planned.to_encode)
        return planned.to_encode


class EncodeOperator(_BatchOperator):
    ui_color = "#ffe0b2"

    def __init__(self, *, encoder: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder

    def step(self, run: Run, context: Context) -> None:
        encode(run, run.dataset.spec.encoder(self.encoder), [self.batch])


class LayoutOperator(StepOperator):
    def step(self, run: Run, context: Context) -> list[int]:
        layout(run)
        return list(run.batches("assemble"))


class AssembleOperator(_BatchOperator):
    def step(self, run: Run, context: Context) -> None:
        assemble(run, self.batch)


class ValidateSchemaOperator(_BatchOperator):
    def step(self, run: Run, context: Context) -> None:
        validate_schema(run, self.batch)


class CheckCollatorOperator(_BatchOperator):
    def step(self, run: Run, context: Context) -> None:
        check_collator(run, self.batch)


class PublishOperator(StepOperator):
    def step(self, run: Run, context: Context) -> dict[str, Any]:
        publish(run)
        report = report_of(run)
        for rejection in report.rejected[:100]:
            self.log.warning("Rejected (%s) %s", rejection.reason, rejection)
        if not report.changed:
            # Airflow sends the Asset event for any task that succeeds.
            raise AirflowSkipException(f"Nothing to publish ({report.state}). The newest version is {report.version}.")
        self.log.info("Published version %d: %d rows, %d rejected", report.version, report.rows, len(report.rejected))
        event = report.model_dump(include={"version", "rows", "output", "stand_in"})
        for asset in self.outlets:
            context["outlet_events"][asset].extra = event
        return {"version": report.version, "rows": report.rows, "encoded": report.encoded}
