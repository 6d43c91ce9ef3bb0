"""What a step is: a function whose arguments say, by their types, what it reads and writes.

    def probe(batch: Batch, scanned: Scanned, source: Source, reporter: Reporter, probed: Out[Probed]) -> None:

`Run.perform` supplies each argument. An artifact is read-only unless it is marked as `Out`.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NewType, TypeVar

from latentprep.config.dataset_file import DatasetFile
from latentprep.encoders.spec import CaptionStep, EncoderSpec
from latentprep.schema.progress import Progress
from latentprep.store.runs import Batches, RunFolder

A = TypeVar("A")
Out = Annotated[A, "written"]
Batch = NewType("Batch", int)  # the number of the batch that a mapped step is called for
RunId = NewType("RunId", str)


@dataclass(frozen=True)
class Mapped:
    """Says that a step runs once for each of some batches, which an earlier step has cut."""

    batches: Callable[[RunFolder], Batches[Any]]
    noun: str  # what they hold
    # The Airflow task that returns the batches' numbers. If no step has this name, the DAG gets a task just for that.
    listed_by: str


@dataclass(frozen=True)
class Step:
    name: str  # also its task's id
    function: Callable[..., Any]
    mapped: Mapped | None = None
    in_dry_run: bool = False
    if_unchanged: bool = False  # whether it is called even in a run that scan has found nothing to do for
    subject: EncoderSpec | CaptionStep | None = None  # for a function that serves several steps
    applies_to: Callable[[DatasetFile], bool] = lambda _: True  # another dataset's DAG has no such task

    @property
    def needs_gpu(self) -> bool:
        return isinstance(self.subject, EncoderSpec) and self.subject.precision is not None


@dataclass(frozen=True)
class Reporter:
    """A step's line to whoever is watching."""

    step: str
    progress: Progress
    _turn: threading.Lock = field(default_factory=threading.Lock)  # a step's threads all report

    def advance(self, count: int = 1) -> None:
        with self._turn:
            self.progress.advance(self.step, count)

    def tell(self, news: str) -> None:
        self.progress.tell(news)
