"""The encode task, and the choice of operator for a dataset's runner."""

from datetime import timedelta
from pkgutil import resolve_name
from typing import Any

from airflow.sdk import Context

from latentprep.config.runners import Runner
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps.encode import encode_batch, step_name
from latentprep.schema.errors import SettingsError
from latentprep_operators.base import BatchOperator

# By name, since a provider is slow to import and need not be installed.
_OPERATORS = {
    "local": "latentprep_operators.encode:EncodeOperator",
    "docker": "latentprep_operators.encode_docker:DockerEncodeOperator",
    "kubernetes": "latentprep_operators.encode_kubernetes:KubernetesEncodeOperator",
}
# Where the encoder image keeps downloaded models and compiled kernels.
CACHE = "/cache"


class EncodeOperator(BatchOperator):
    """Encodes in the task's own process."""

    ui_color = "#ffe0b2"

    def __init__(self, *, encoder: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder

    def batch_of(self) -> tuple[str, str]:
        spec = self.dataset.recipe.encoder(self.encoder)
        return step_name(spec), "text" if not spec.reads_pixels else "clip" if self.dataset.recipe.video else "image"

    def step(self, run: Run, context: Context) -> None:
        encode_batch(run, run.dataset.recipe.encoder(self.encoder), self.batch)


def operator_for(runner: Runner) -> type[EncodeOperator]:
    try:
        operator: type[EncodeOperator] = resolve_name(_OPERATORS[runner.kind])
    except ModuleNotFoundError as error:
        raise SettingsError(f"runner: {error}. Install latentprep with its `{runner.kind}` extra.") from None
    return operator


def encode_task(runner: Runner, **arguments: Any) -> Any:
    """A task to expand over batches. Only what the scheduler needs is fixed here. The rest is read when it runs."""
    placement = runner.model_dump(include={"queue", "pool"}, exclude_none=True)
    timeout = timedelta(minutes=runner.timeout_minutes)
    return operator_for(runner).partial(execution_timeout=timeout, **placement, **arguments)


def changed_runner() -> SettingsError:
    return SettingsError("The dataset file's kind of runner changed during this run. Trigger a new one.")
