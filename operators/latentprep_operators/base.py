"""What every operator shares: finding the store, logging progress, and telling Airflow which errors to retry."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from latentprep.pipeline import graph
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Mapped, Step
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.recipe import Recipe
from latentprep.schema import stopping
from latentprep.schema.errors import Held, LatentprepError, PassingFault, SettingsError, StartAgain
from latentprep.schema.progress import Progress, ProgressLines
from latentprep.store.leases import RunLease
from latentprep.store.locations import Opener
from latentprep_operators.connections import hub_token_set, opener_for
from latentprep_operators.links import ReportLink

# The XCom in which a task says why it stopped. The store cannot hold that: it may be what was wrong.
STOPPED = "stopped"
# The XCom in which publish says how the run ended. It outlasts the run's files, which a clean-up deletes.
OUTCOME = "outcome"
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
            with stopping.stoppable():
                return self.work(context)
        except stopping.Stopped:
            raise PassingFault("The task was told to stop. Finished work is kept.") from None
        except LatentprepError as error:
            context["ti"].xcom_push(key=STOPPED, value=str(error)[:4000])
            if isinstance(error, PassingFault):
                raise
            if isinstance(error, Held):
                raise AirflowSkipException(str(error)) from None
            raise AirflowFailException(str(error)) from None  # another try would fail in the same way

    def work(self, context: Context) -> Any:
        raise NotImplementedError

    def on_kill(self) -> None:
        """Airflow calls this on SIGTERM, and would leave the work running until it kills the process."""
        stopping.ask()

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset.load(Path(self.dataset_file))

    @cached_property
    def opener(self) -> Opener:
        return opener_for(self.dataset)

    @property
    def progress(self) -> Progress:
        return ProgressLines(lambda line: self.log.info("%s", line))


class StepOperator(DatasetOperator):
    """Performs the step whose name is its task's id, or one batch of it if it is mapped.

    The only thing that it takes from XCom is the id of the run's folder in the store. If later tasks are mapped over
    its return value, it gives the numbers of their batches. A task that is there only for that performs no step.
    """

    def __init__(self, *, batch: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch = batch
        self._lease: RunLease | None = None

    def work(self, context: Context) -> Any:
        if (run_id := context["ti"].xcom_pull(task_ids="scan")) is None:
            return self.idle(None, context)
        run = Run.open(self.dataset.output, run_id, self.opener, self.progress)
        step, listed = graph.steps_of(run.dataset.recipe).get(self.task_id), self._listed(run.dataset.recipe)
        if step is None and listed is None:
            raise SettingsError("The dataset file's recipe changed while this run was queued. Trigger a new one.")
        if step and step.mapped and self.batch is not None:
            context["batch_label"] = _label(step.mapped, run, self.batch)  # type: ignore[typeddict-unknown-key]
        is_left_out = step and run.settings.request.dry_run and not step.in_dry_run
        with self._holding(run), hub_token_set(self.dataset):
            if not run.abandoned() and not is_left_out:
                try:
                    result = self.perform(run, step, context) if step else None
                    return list(range(len(run.batch_sizes(listed)))) if listed else result
                except StartAgain as reason:
                    run.abandon(reason)
        return self.idle(run, context)

    @contextmanager
    def _holding(self, run: Run) -> Iterator[None]:
        self._lease = run.lease
        try:
            with run.lease_released_on_error():
                yield
        finally:
            self._lease = None
        run.lease.leave()  # for the next task

    def on_kill(self) -> None:
        """The lease goes first, since the process has only seconds left."""
        if self._lease:
            releasing = threading.Thread(target=self._lease.release, daemon=True)
            releasing.start()
            releasing.join(timeout=2)  # the store may be away
        self.stop_work()

    def stop_work(self) -> None:
        stopping.ask()

    def perform(self, run: Run, step: Step, context: Context) -> Any:
        return run.perform(step, None if self.batch is None else [self.batch])

    def idle(self, run: Run | None, context: Context) -> Any:
        """Stands in for the step, in a run that is held, dry or abandoned."""
        if self._listed(self.dataset.recipe):
            return []
        raise AirflowSkipException("This run has no use for this step.")

    def _listed(self, recipe: Recipe) -> Mapped | None:
        mapped = (step.mapped for step in graph.steps_of(recipe).values())
        return next((each for each in mapped if each and each.listed_by == self.task_id), None)


def _label(mapped: Mapped, run: Run, batch: int) -> str:
    sizes = run.batch_sizes(mapped)
    return f"{batch + 1} of {len(sizes)}: {sizes[batch]:,} {mapped.noun}{'s' * (sizes[batch] != 1)}"
