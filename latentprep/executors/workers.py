"""One batch of one encoder in a process of its own: a container's job, and how `latentprep run` uses several GPUs."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from latentprep.pipeline.model import SAME_RELEASE, usable_gpus
from latentprep.pipeline.run import Run
from latentprep.pipeline.steps import encode
from latentprep.recipes.recipe import EncoderSpec
from latentprep.schema.errors import DataError, LatentprepError, Missing, PassingFault, SettingsError, StartAgain
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend

# The exit status after which another try would not help. Any other failure may pass.
REFUSED = 2


def command(run: Run, encoder: str, batch: int) -> list[str]:
    """Arguments for `latentprep`. All else that the worker needs is in the store."""
    return ["encode-batch", run.dataset.output, run.id, encoder, str(batch)]


def work(output: str, run_id: str, encoder: str, batch: int, progress: Progress) -> None:
    """The worker's side. It raises only SettingsError, which exits with REFUSED, and PassingFault."""
    try:
        run = Run.open(output, run_id, open_backend, progress)
    except Missing as error:
        raise SettingsError(f"{error} This worker does not see the store that the run was planned in.") from error
    except DataError as error:
        raise SettingsError(f"The run's settings are not understood here. {SAME_RELEASE} ({error})") from error
    try:
        encode.encode_batch(run, run.dataset.recipe.encoder(encoder), batch)
    except StartAgain as reason:
        run.abandon(reason)
    except PassingFault:
        raise
    except LatentprepError as error:
        raise SettingsError(str(error)) from error


def require_finished(run: Run, encoder: str, batch: int) -> None:
    """For whoever started the worker, after an exit status of 0. Results come through the store, and not the log."""
    if reason := run.abandoned():
        raise StartAgain(reason)
    if encode.result(run, run.dataset.recipe.encoder(encoder), batch) is None:
        raise PassingFault(
            "The worker ended without a result. Was it stopped, and is the image's entry point `latentprep`?"
        )


def encode_on_this_host(run: Run, spec: EncoderSpec) -> None:
    """All of an encoder's batches: in this process, or in one for each GPU."""
    step = encode.step_name(spec)
    if not run.batches(step):
        return
    run.progress.expect(step, run.items(step))
    # The VAE is slow and loads quickly, so even a few clips are worth sharing out. Text is the other way round.
    gpus = usable_gpus(run.dataset, spec.name)
    count = min(gpus, run.items(step) if spec.reads_pixels else len(run.batches(step)))
    if count < 2:
        encode.encode(run, spec, run.batches(step))
        return
    encode.cut_again(run, spec, count)
    with ThreadPoolExecutor(count) as pool, ExitStack() as started:
        followed = [pool.submit(_follow, run, spec, b, _start(run, spec, b, started)) for b in run.batches(step)]
        # One that fails does not stop the others, whose work is kept.
        errors = [error for future in followed if (error := future.exception())]
    if errors:
        raise errors[0]


def _start(run: Run, spec: EncoderSpec, batch: int, started: ExitStack) -> "subprocess.Popen[str]":
    arguments = [sys.executable, "-P", "-m", "latentprep", *command(run, spec.name, batch), "--every", "0"]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    started.callback(process.kill)
    return process


def _follow(run: Run, spec: EncoderSpec, batch: int, process: "subprocess.Popen[str]") -> None:
    assert process.stdout is not None
    step, done, last = encode.step_name(spec), 0, ""
    with process:
        for line in process.stdout:
            if counted := re.match(rf"{step}: (\d+) of", line):
                run.progress.advance(step, int(counted[1]) - done)
                done = int(counted[1])
            else:
                run.progress.tell(last := line.rstrip())
    if process.returncode == REFUSED:
        raise SettingsError(last.removeprefix("error: "))
    if process.returncode:
        raise PassingFault(f"A process of {step} ended with status {process.returncode}. Run again to go on from here.")
    require_finished(run, spec.name, batch)
