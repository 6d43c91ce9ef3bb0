"""What every operator shares: finding the store, logging progress, and telling Airflow which errors to retry."""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from latentprep.config import dataset_file
from latentprep.config.dataset_file import Dataset
from latentprep.pipeline.run import Run
from latentprep.schema.errors import Held, LatentprepError, PassingFault, StartAgain
from latentprep.schema.progress import Progress, ProgressLines
from latentprep.store.locations import Opener
from latentprep_operators.connections import hub_token_set, opener_for
from latentprep_operators.links import ReportLink

# The XCom in which a task says why it stopped. The store cannot hold that: it may be what was wrong.
STOPPED = "stopped"
# Each mapped task's label. It holds only counts, so no file name can be taken for a template.
LABEL = "{{ batch_label | default(ti.map_index + 1) }}"


class DatasetOperator(BaseOperator):
    """Takes the dataset file's path and not its content, so nothing in it is serialized or rendered as a template."""

    operator_extra_links = (ReportLink(),)

    def __init__(self, *, dataset_file: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dataset_file = dataset_file

    def execute(self, context: Context) -> Any:
        try:
            return self.work(context)
        except LatentprepError as error:
            context["ti"].xcom_push(key=STOPPED, value=str(error)[:4000])
            if isinstance(error, PassingFault):
                raise
            if isinstance(error, Held):
                raise AirflowSkipException(str(error)) from None
            raise AirflowFailException(str(error)) from None  # another try would fail in the same way

    def work(self, context: Context) -> Any:
        raise NotImplementedError

    @cached_property
    def dataset(self) -> Dataset:
        return dataset_file.load(Path(self.dataset_file))

    @property
    def opener(self) -> Opener:
        return opener_for(self.dataset)

    @property
    def progress(self) -> Progress:
        return ProgressLines(lambda line: self.log.info("%s", line))


class StepOperator(DatasetOperator):
    """A step after scan. The only thing that it takes from XCom is the id of the run's folder in the store."""

    in_dry_run: ClassVar[bool] = False

    def work(self, context: Context) -> Any:
        if (run_id := context["ti"].xcom_pull(task_ids="scan")) is None:
            return self.idle(None, context)
        run = Run.open(self.dataset.output, run_id, self.opener, self.progress)
        self.label_task(run, context)
        with run.lease_released_on_error(), hub_token_set(self.dataset):
            if not run.abandoned() and (self.in_dry_run or not run.settings.request.dry_run):
                try:
                    return self.step(run, context)
                except StartAgain as reason:
                    run.abandon(reason)
        return self.idle(run, context)

    def step(self, run: Run, context: Context) -> Any:
        raise NotImplementedError

    def label_task(self, run: Run, context: Context) -> None:
        pass

    def idle(self, run: Run | None, context: Context) -> Any:
        """Instead of the step, in a run that is held, dry or abandoned."""
        raise AirflowSkipException("This run has no use for this step.")


class BatchOperator(StepOperator):
    def __init__(self, *, batch: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch = batch

    def batch_of(self) -> tuple[str, str]:
        """The step whose batches these are, and what they hold."""
        return "assemble", "row"

    def label_task(self, run: Run, context: Context) -> None:
        step, noun = self.batch_of()
        sizes = run.batch_sizes(step)
        label = f"{self.batch + 1} of {len(sizes)}: {sizes[self.batch]:,} {noun}{'s' * (sizes[self.batch] != 1)}"
        context["batch_label"] = label  # type: ignore[typeddict-unknown-key]
