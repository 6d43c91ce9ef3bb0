"""Runs the steps one after another in this process, with no scheduler."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from latentprep.executors.workers import share_among_gpus
from latentprep.pipeline.artifacts import Request, Settings
from latentprep.pipeline.graph import steps_of
from latentprep.pipeline.report import Report, report_of
from latentprep.pipeline.run import MAX_ATTEMPTS, Run
from latentprep.pipeline.steps.scan import scan
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import Missing, RunFailed, StartAgain
from latentprep.schema.progress import Progress
from latentprep.store.backend import Overlay
from latentprep.store.locations import Opener, open_backend
from latentprep.store.runs import File


def build(
    file: Path,
    request: Request,
    progress: Progress | None = None,
    opener: Opener = open_backend,
    most_accepted: int | None = None,
) -> Report:
    """A run that a guard or a check stops gives a failed report. Other errors are raised."""
    encoded, opener = Counter[str](), cache(opener)  # each S3 client takes 10 MB, and a tenth of a second to make
    for attempt in range(1, MAX_ATTEMPTS + 1):
        # Read each time: a run that starts again must not undo the backfill that overtook it.
        dataset, request = Dataset.load(file), request.model_copy(update={"attempt": attempt})
        store = Overlay(opener(dataset.output)) if request.dry_run else opener(dataset.output)
        try:
            run = scan(dataset, request, store, opener, progress or Progress())
        except RunFailed as refusal:
            named = {"dataset": dataset.name, "output": dataset.output, "recipe": dataset.recipe_name}
            return Report.model_validate(named | {"state": "failed", "error": str(refusal)})
        error = None
        try:
            with run.lease_released_on_error(), _starting_again_if_swept_away(run):
                _after_scan(run)
            run.finish()
        except (RunFailed, StartAgain) as stopped:
            error = stopped
        report = report_of(run, error, most_accepted)
        encoded.update(report.encoded)
        if not isinstance(error, StartAgain):
            break
    else:
        report.error = f"{error} The run has started again {MAX_ATTEMPTS} times. Another will go on from here."
    return report.model_copy(update={"encoded": dict(encoded)})


def planned(file: Path, progress: Progress, opener: Opener = open_backend) -> Run:
    """Makes a dry run that no share of rejections or removals stops."""
    run = begin_dry_run(Dataset.load(file), progress, opener)
    finish_dry_run(run)
    return run


def begin_dry_run(dataset: Dataset, progress: Progress, opener: Opener = open_backend) -> Run:
    """Only scans, so that the caller can look at the inputs before any file is opened."""
    return scan(dataset, Request(dry_run=True, force=True), Overlay(opener(dataset.output)), opener, progress)


def finish_dry_run(run: Run) -> None:
    with run.lease:
        _after_scan(run)


@contextmanager
def _starting_again_if_swept_away(run: Run) -> Iterator[None]:
    """With orphan_days at 0, a clean-up deletes the folder of a run whose lease has ended."""
    try:
        yield
    except (Missing, RunFailed) as error:
        if File(run.folder, "settings", Settings).find():
            raise
        raise StartAgain("A clean-up deleted the run's files while its lease had lapsed.") from error


def _after_scan(run: Run) -> None:
    _, *steps = steps_of(run.dataset.recipe).values()
    for step in steps:
        if run.settings.request.dry_run and not step.in_dry_run:
            continue
        if not (step.needs_gpu and share_among_gpus(run, step)):
            run.perform(step)
