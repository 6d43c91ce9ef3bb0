"""The encode task, and the choice of operator for a dataset's runner."""

from datetime import timedelta
from pkgutil import resolve_name
from typing import Any

from latentprep.config.runners import Runner
from latentprep.schema.errors import SettingsError
from latentprep_operators.base import StepOperator

# By name, since a provider is slow to import and need not be installed.
_OPERATORS = {
    "local": "latentprep_operators.encode:EncodeOperator",
    "docker": "latentprep_operators.encode_docker:DockerEncodeOperator",
    "kubernetes": "latentprep_operators.encode_kubernetes:KubernetesEncodeOperator",
}
# Where the encoder image keeps downloaded models and compiled kernels.
CACHE = "/cache"


class EncodeOperator(StepOperator):
    """Encodes in the task's own process. The subclasses hand the same batch to a container."""

    ui_color = "#ffe0b2"
    batch: int

    def __init__(self, *, encoder: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.encoder = encoder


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
