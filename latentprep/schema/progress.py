"""How steps say how far they are, and where an encoder's time goes.

The command line draws bars from their progress, and tasks and containers write log lines.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, Self

from pydantic import BaseModel, computed_field


class Progress:
    """Shows nothing. Subclasses may be called from several threads."""

    def expect(self, step: str, total: int) -> None:
        """Says that `step` has `total` items ahead of it."""

    def advance(self, step: str, count: int = 1) -> None:
        """Says that `step` has finished `count` more."""

    def tell(self, news: str) -> None:
        """Passes on a sentence, such as why nothing seems to be happening."""


class ProgressLines(Progress):
    """A line for a step's first item, for its last, and every so often between them."""

    def __init__(self, write: Callable[[str], None], seconds_apart: float = 30) -> None:
        self._write, self._seconds_apart = write, seconds_apart
        self._done: Counter[str] = Counter()
        self._totals: dict[str, int] = {}
        self._due = time.monotonic()

    def expect(self, step: str, total: int) -> None:
        self._totals[step] = total

    def advance(self, step: str, count: int = 1) -> None:
        self._done[step] += count
        done, total = self._done[step], self._totals.get(step)
        if count and (time.monotonic() >= self._due or done == total):
            self._due = time.monotonic() + self._seconds_apart
            self._write(f"{step}: {done}{f' of {total}' if total else ''} done")

    def tell(self, news: str) -> None:
        self._write(news)


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.1f} s"


Stage = Literal["load", "fetch", "decode", "encode", "upload", "elapsed"]


class Timing(BaseModel, frozen=True):
    """Seconds, summed over threads and batches. Fetch, decode and upload overlap with encode."""

    load: float = 0
    fetch: float = 0
    decode: float = 0
    encode: float = 0
    upload: float = 0
    elapsed: float = 0  # after loading

    @computed_field  # type: ignore[prop-decorator]
    @property
    def busy(self) -> float:
        """The share of that time in which the encoder had work."""
        return self.encode / self.elapsed if self.elapsed else 0

    @classmethod
    def total(cls, timings: Iterable[Self]) -> Self:
        timings = list(timings)
        return cls(**{stage: sum(getattr(timing, stage) for timing in timings) for stage in cls.model_fields})

    def __str__(self) -> str:
        stages = (f"{name} {value:.1f} s" for name, value in self if value and name != "elapsed")
        return f"{', '.join(stages)}; device busy {self.busy:.0%}"


class Stopwatch:
    """May be used from several threads."""

    def __init__(self) -> None:
        self._laps: list[tuple[Stage, float]] = []

    @contextmanager
    def __call__(self, stage: Stage) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._laps.append((stage, time.perf_counter() - start))

    def timing(self) -> Timing:
        return Timing(**{stage: sum(s for name, s in self._laps if name == stage) for stage in Timing.model_fields})
