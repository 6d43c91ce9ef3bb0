"""Where an encoder's time goes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, Self

from pydantic import BaseModel, computed_field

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
