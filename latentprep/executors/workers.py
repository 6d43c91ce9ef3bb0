"""One batch of one encoder in a process of its own: a container's job, and how `latentprep run` uses several GPUs."""

import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from latentprep.encoders.devices import usable_gpus
from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import Encoded, Planned, Work
from latentprep.pipeline.graph import encode_step
from latentprep.pipeline.model import SAME_RELEASE
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Step
from latentprep.schema.errors import DataError, LatentprepError, Missing, PassingFault, SettingsError, StartAgain
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.store.runs import cut
from latentprep.store.scratch import Spool

# The exit status after which another try would not help. Any other failure may pass.
REFUSED = 2


class Events(Progress):
    """Sends a worker's progress to the process that started it, as a line of JSON for each call."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def advance(self, step: str, count: int = 1) -> None:
        self.send(advance=count)

    def tell(self, news: str) -> None:
        self.send(news=news)

    def send(self, **event: Any) -> None:
        os.write(self._descriptor, json.dumps(event).encode() + b"\n")


def command(run: Run, encoder: str, batch: int) -> list[str]:
    """Gives the arguments for `latentprep`. All else that the worker needs is in the store."""
    return ["encode-batch", run.dataset.output, run.id, encoder, str(batch)]


def work(output: str, run_id: str, encoder: str, batch: int, progress: Progress) -> None:
    """This is the worker's side. It raises only SettingsError, which exits with REFUSED, and PassingFault."""
    try:
        run = Run.open(output, run_id, open_backend, progress)
    except Missing as error:
        raise SettingsError(f"{error} This worker does not see the store that the run was planned in.") from error
    except DataError as error:
        raise SettingsError(f"The run's settings are not understood here. {SAME_RELEASE} ({error})") from error
    try:
        run.perform(encode_step(run.dataset.recipe, run.dataset.recipe.encoder(encoder)), [batch])
    except StartAgain as reason:
        run.abandon(reason)
    except PassingFault:
        raise
    except LatentprepError as error:
        raise SettingsError(str(error)) from error


def require_finished(run: Run, encoder: str, batch: int) -> None:
    """Call this after a worker has exited with 0. Results come through the store, and not through its log."""
    if reason := run.abandoned():
        raise StartAgain(reason)
    if Encoded(run.folder).result(run.dataset.recipe.encoder(encoder), batch).find() is None:
        raise PassingFault(
            "The worker ended without a result. Was it stopped, and is the image's entry point `latentprep`?"
        )


def share_among_gpus(run: Run, step: Step) -> bool:
    """Does an encoder's work in a process for each of this host's GPUs. Gives False if one process is enough."""
    spec = step.subject
    assert isinstance(spec, EncoderSpec)
    batches = Planned(run.writable_folder).work(spec)
    assert step.mapped
    if not (sizes := run.batch_sizes(step.mapped)):
        return False
    # The VAE is slow and loads quickly, so even a few clips are worth sharing out. Text is the other way round.
    shares = sum(sizes) if spec.reads_files else len(sizes)
    if (count := min(shares, usable_gpus(run.dataset.device_of(spec.name), spec.name))) < 2:
        return False
    items = Spool(Work, (item for batch in batches for item in batches.table(batch)))
    total = sum(map(Work.cost, items))
    batches.write(cut(items, Work.cost, total, math.ceil(total / count)))
    run.progress.expect(step.name, len(items))
    with ThreadPoolExecutor(count) as pool, ExitStack() as started:
        followed = [
            pool.submit(_follow, run, step, spec.name, batch, *_start(run, spec.name, batch, started))
            for batch in batches
        ]
        # One that fails does not stop the others, whose work is kept.
        errors = [error for future in followed if (error := future.exception())]
    if errors:
        raise errors[0]
    return True


def _start(run: Run, encoder: str, batch: int, started: ExitStack) -> "tuple[subprocess.Popen[bytes], int]":
    """Gives the process, and the pipe that its events come through."""
    reading, writing = os.pipe()
    arguments = [sys.executable, "-P", "-m", "latentprep", *command(run, encoder, batch), "--events", str(writing)]
    process = subprocess.Popen(arguments, stdout=2, pass_fds=[writing])  # our own standard output is for the result
    os.close(writing)
    started.callback(process.kill)
    return process, reading


def _follow(run: Run, step: Step, encoder: str, batch: int, process: "subprocess.Popen[bytes]", pipe: int) -> None:
    with os.fdopen(pipe) as lines, process:
        for event in map(json.loads, lines):
            if "refused" in event:
                raise SettingsError(event["refused"])
            if "news" in event:
                run.progress.tell(event["news"])
            else:
                run.progress.advance(step.name, event["advance"])
    if process.returncode == REFUSED:
        raise SettingsError(f"A process of {step.name} refused the work, for the reason above.")
    if process.returncode:
        raise PassingFault(
            f"A process of {step.name} ended with status {process.returncode}. Run again to go on from here."
        )
    require_finished(run, encoder, batch)
