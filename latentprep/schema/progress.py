"""How steps say how far they are. The command line draws bars from it, and tasks and containers write log lines."""

import time
from collections import Counter
from collections.abc import Callable


class Progress:
    """Shows nothing. Subclasses may be called from several threads."""

    def expect(self, step: str, total: int) -> None:
        """`step` has `total` items ahead of it."""

    def advance(self, step: str, count: int = 1) -> None:
        """`step` has finished `count` more."""

    def tell(self, news: str) -> None:
        """Why nothing seems to be happening."""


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
