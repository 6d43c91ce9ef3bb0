"""The steps in a row, with no scheduler."""

from collections import Counter
from pathlib import Path

from latentprep.config import dataset_file
from latentprep.executors.workers import encode_on_this_host
from latentprep.pipeline.report import Report, report_of
from latentprep.pipeline.run import MAX_ATTEMPTS, Request, Run
from latentprep.pipeline.steps import assemble, check_collator, layout, probe, validate_schema
from latentprep.pipeline.steps.caption_step import derive_texts
from latentprep.pipeline.steps.plan import plan
from latentprep.pipeline.steps.publish import publish
from latentprep.pipeline.steps.scan import scan
from latentprep.schema.errors import RunFailed, StartAgain
from latentprep.schema.progress import Progress
from latentprep.store.backend import Overlay
from latentprep.store.locations import Opener, open_backend


def build(file: Path, request: Request, progress: Progress | None = None, opener: Opener = open_backend) -> Report:
    """A run that a guard or a check stops gives a failed report. Other errors are raised."""
    encoded: Counter[str] = Counter()
    for attempt in range(1, MAX_ATTEMPTS + 1):
        # Read each time: a run that starts again must not undo the backfill that overtook it.
        dataset, request = dataset_file.load(file), request.model_copy(update={"attempt": attempt})
        store = Overlay(opener(dataset.output)) if request.dry_run else opener(dataset.output)
        try:
            run = scan(dataset, request, store, opener, progress or Progress())
        except RunFailed as refusal:
            named = {"dataset": dataset.name, "output": dataset.output, "recipe": dataset.recipe_name}
            return Report.model_validate(named | {"state": "failed", "error": str(refusal)})
        error = None
        try:
            with run.lease:
                _after_scan(run)
        except (RunFailed, StartAgain) as stopped:
            error = stopped
        report = report_of(run, error)
        encoded.update(report.encoded)
        if not isinstance(error, StartAgain):
            break
    else:
        report.error = f"{error} The run has started again {MAX_ATTEMPTS} times. Another will go on from here."
    return report.model_copy(update={"encoded": dict(encoded)})


def planned(file: Path, progress: Progress, opener: Opener = open_backend) -> Run:
    """A dry run that no share of rejections or removals stops."""
    dataset = dataset_file.load(file)
    run = scan(dataset, Request(dry_run=True, force=True), Overlay(opener(dataset.output)), opener, progress)
    _after_scan(run)
    return run


def _after_scan(run: Run) -> None:
    recipe = run.dataset.recipe
    for batch in _announce(run, probe.STEP, probe.STEP):
        probe.probe(run, batch)
    for caption_step in recipe.caption_steps:
        derive_texts(run, caption_step)
    plan(run)
    if run.settings.request.dry_run:
        return
    for spec in recipe.encoders:
        encode_on_this_host(run, spec)
    layout.layout(run)
    for step in (assemble.assemble, validate_schema.validate_schema, check_collator.check_collator):
        for batch in _announce(run, step.__name__, layout.STEP):
            step(run, batch)
    publish(run)


def _announce(run: Run, step: str, batches_of: str) -> range:
    if total := run.items(batches_of):
        run.progress.expect(step, total)
    return run.batches(batches_of)
