"""export: brings the dataset file's `exports` up to date with the newest version, in every run that gets this far."""

from latentprep.export import Exported
from latentprep.pipeline.artifacts import Exports, ExportsDone, Settings
from latentprep.pipeline.step import Out
from latentprep.schema.errors import LatentprepError, PassingFault, RunFailed
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend
from latentprep.store.locations import Opener


class _WorthAnotherTry(RunFailed, PassingFault):
    """It fails the run with its report, and Airflow retries it."""


def export(settings: Settings, store: Backend, opener: Opener, progress: Progress, exports: Out[Exports]) -> None:
    """It takes the newest version and not the run's, so that clearing the task in an old run undoes nothing."""
    from latentprep.export import updating

    done: list[Exported] = []
    failures: dict[str, LatentprepError] = {}
    for each in settings.dataset.exports:
        try:
            done.append(updating.export(store, each.output, each.to, None, opener, progress))
        except LatentprepError as error:  # the others are still of use
            failures[f"The export for {each.to} failed: {error}"] = error
    exports.done.write(ExportsDone(exports=tuple(done)))
    if failures:
        may_pass = any(isinstance(error, PassingFault) for error in failures.values())
        message = "\n".join([*failures, "The version is published, and the next run tries the export again."])
        raise (_WorthAnotherTry if may_pass else RunFailed)(message)
