"""Shows how far a command is, on standard error: as bars on a terminal, and as lines in a file or a pipe."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress as bars
from rich.console import Console

from latentprep.cli.console import note, printable
from latentprep.schema.progress import Progress, duration

_SECONDS_BETWEEN_LINES = 10


@dataclass
class Count:
    total: int
    done: int = 0


class Tally(Progress):
    """Counts each step's items, so that a command which is stopped can say how far it came."""

    def __init__(self) -> None:
        self.steps: dict[str, Count] = {}
        self._turn = threading.Lock()

    def expect(self, step: str, total: int) -> None:
        self.steps[step] = Count(total)
        self._show(step, self.steps[step])

    def advance(self, step: str, count: int = 1) -> None:
        if count and step in self.steps:
            with self._turn:
                self.steps[step].done += count
                self._show(step, self.steps[step])

    def _show(self, step: str, count: Count) -> None:
        """Is called when a step begins, and whenever it has done more."""


class Lines(Tally):
    """Writes a line when a step begins and ends, every few seconds between, and for a first item that was slow."""

    def __init__(self) -> None:
        super().__init__()
        self._firsts: dict[str, tuple[float, int]] = {}  # when each step finished its first items, and how many
        self._last_line = 0.0

    def _show(self, step: str, count: Count) -> None:
        now, left = time.monotonic(), ""
        if not count.done:
            self._firsts.pop(step, None)
        elif step not in self._firsts:
            self._firsts[step] = now, count.done
            if count.done < count.total and now < self._last_line + 1:
                return
        elif count.done < count.total:
            if now < self._last_line + _SECONDS_BETWEEN_LINES:
                return
            since, before = self._firsts[step]  # the first item's time is left out, since it has a model's loading
            left = f", about {duration((now - since) / (count.done - before) * (count.total - count.done))} left"
        self._last_line = now
        note(f"{time.strftime('%H:%M:%S')} {step}: {count.done}/{count.total} done{left}")

    def tell(self, news: str) -> None:
        note(news)


class _Bars(Tally):
    def __init__(self, display: bars.Progress) -> None:
        super().__init__()
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def _show(self, step: str, count: Count) -> None:
        if not count.done:
            self._display.start()
            self._tasks[step] = self._display.add_task(step, total=count.total)
        self._display.update(self._tasks[step], completed=count.done)

    def tell(self, news: str) -> None:
        self._display.console.out(printable(news), highlight=False)


@contextmanager
def shown_progress() -> Iterator[Tally]:
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):  # FORCE_COLOR makes rich take a log for a terminal
        yield Lines()
        return
    display = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
    )
    try:
        yield _Bars(display)
    finally:
        if display.live.is_started:
            display.stop()
