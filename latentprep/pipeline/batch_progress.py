"""Notes in the store how far a batch of encoding is, for the run's report and for the next try."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from latentprep.pipeline.artifacts import BatchProgress, Work
from latentprep.schema.errors import LatentprepError
from latentprep.store.runs import File

_SECONDS_APART = 3.0


@contextmanager
def noting_progress(file: File[BatchProgress], start: BatchProgress) -> Iterator[Callable[[Work], None]]:
    """Gives a function to call with each input that has been stored. A thread writes the news every few seconds."""
    began, has_ended = time.monotonic(), threading.Event()
    stored: list[tuple[Work, float]] = []

    def keep_noting() -> None:
        noted = 0
        while not has_ended.wait(_SECONDS_APART):
            if len(so_far := stored.copy()) > noted:
                count = start.count + sum(item.counted for item, _ in so_far)
                news = {"count": count, "cost": sum(item.cost() for item, _ in so_far), "seconds": so_far[-1][1]}
                with suppress(LatentprepError):  # the work itself will meet the fault, if it lasts
                    file.write(start.model_copy(update=news))
                    noted = len(so_far)

    file.write(start)
    noting = threading.Thread(target=keep_noting, daemon=True)
    noting.start()
    try:
        yield lambda item: stored.append((item, time.monotonic() - began))
    finally:
        has_ended.set()
        noting.join(timeout=2)  # the store may be away
