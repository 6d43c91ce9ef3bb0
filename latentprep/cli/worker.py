"""The commands that containers run. They are internal: both ends must be the same release."""

import os
import signal

from latentprep.cli.console import note
from latentprep.progress import ProgressLines


def encode_batch(output: str, run: str, encoder: str, batch: int, every: float = 30) -> None:
    """Encode one batch of a planned run, with a line of progress every so many seconds."""
    # A container's first process ignores signals that it has no handler for. Every write is atomic, so just stop.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from latentprep import workers

    workers.work(output, run, encoder, batch, ProgressLines(note, every))


def examine_worker(question: str) -> None:
    """Answer `latentprep doctor` from inside a container."""
    from latentprep.doctor.engine import Answer

    print(Answer.of_this_machine(question).model_dump_json())
