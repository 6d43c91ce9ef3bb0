"""Commands that build a dataset or show what would be built, and the hidden ones that workers and containers run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from latentprep.cli.console import All, File, Json, complain, note, say_json
from latentprep.cli.ending import if_stopped
from latentprep.cli.progress import Tally, shown_progress
from latentprep.cli.summary import SHOWN, print_report
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, SettingsError
from latentprep.schema.progress import ProgressLines
from latentprep.store.locations import open_backend

if TYPE_CHECKING:
    from latentprep.pipeline.artifacts import Request

Force = Annotated[bool, typer.Option("--force", help="Go on past max_rejected and max_removed.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the work to do, and write nothing.")]


def plan(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Show each input's fate and the work to do. Writes nothing."""
    _build(file, as_json, everything, dry_run=True, force=force)


def run(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Encode what is missing, check it and publish a version."""
    _build(file, as_json, everything, force=force)


def backfill(
    file: File, dry_run: DryRun = False, force: Force = False, as_json: Json = False, everything: All = False
) -> None:
    """Bring the newest version up to date with the dataset file, or import parquet."""
    _build(file, as_json, everything, kind="backfill", dry_run=dry_run, force=force)


def _build(file: Path, as_json: bool, everything: bool, **request: Any) -> None:
    from latentprep.executors import in_process
    from latentprep.pipeline.artifacts import Request

    most_accepted = None if as_json or everything else SHOWN + 1  # one more shows whether the last file has several
    asked = Request(**request)
    with shown_progress() as progress, if_stopped(lambda: _what_is_kept(file, asked, progress)):
        report = in_process.build(file, asked, progress, most_accepted=most_accepted)
    if as_json:
        say_json(report.model_dump_json())
    else:
        print_report(report, everything, dry=asked.dry_run)
    if report.error:
        complain(report.error)
        raise typer.Exit(1)


def _what_is_kept(file: Path, asked: "Request", progress: Tally) -> str:
    if asked.dry_run:
        return "Nothing was written."
    encoders = {step: count for step, count in progress.steps.items() if step.startswith("encode_") and count.done}
    done = ", ".join(f"{step.removeprefix('encode_')} {c.done:,} of {c.total:,}" for step, c in encoders.items())
    kept = f"What it had encoded is kept: {done}." if done else "It had encoded nothing yet, and earlier work is kept."
    return " ".join(filter(None, [kept, _what_is_published(file, asked), "The same command goes on from there."]))


def _what_is_published(file: Path, asked: "Request") -> str:
    """Asks the store, since the signal may have come just as the version's file was created."""
    from latentprep.store.versions import Versions

    try:
        dataset = Dataset.load(file)
        newest = Versions(open_backend(dataset.output, patient=False)).newest_of(dataset.name)
    except (LatentprepError, KeyboardInterrupt):  # an outage may be why the run was stopped
        return ""
    if newest is None:
        return "Nothing was published."
    if newest.published_at < asked.asked_at:
        return f"Nothing was published, so version {newest.number} is still the newest."
    return f"Version {newest.number} had been published, and is whole."


def encode_batch(output: str, run: str, encoder: str, batch: int, events: int | None = None) -> None:
    """Encode one batch of a planned run. Progress goes to the file descriptor `events`, or else to the log."""
    from latentprep.executors import workers

    if events is None:
        workers.work(output, run, encoder, batch, ProgressLines(note))
        return
    try:
        workers.work(output, run, encoder, batch, workers.Events(events))
    except SettingsError as refusal:
        workers.Events(events).send(refused=str(refusal))


def examine_worker(question: str) -> None:
    """Answer `latentprep doctor` from inside a container."""
    from latentprep.doctor.engine import Answer

    print(Answer.of_this_machine(question).model_dump_json())
