"""`latentprep.plan` and `latentprep.run`: the commands of those names, for a script or a notebook.

They print nothing. Progress goes to the logger `latentprep`, at the level INFO.
"""

import logging
import os

from latentprep.config.sections import local_path
from latentprep.executors import in_process
from latentprep.pipeline.artifacts import Request
from latentprep.pipeline.report import Report
from latentprep.schema.errors import RunFailed, as_our_errors
from latentprep.schema.progress import ProgressLines

log = logging.getLogger("latentprep")


def plan(file: str | os.PathLike[str], *, force: bool = False) -> Report:
    """Works out each input's fate and the work to do for a dataset file, and writes nothing.

    The report has the fields of `--json` as attributes. If a guard would stop the run, its `state` is "failed" and its
    `error` says why. `force` goes on past max_rejected and max_removed.
    """
    return _build(file, Request(dry_run=True, force=force))


def run(file: str | os.PathLike[str], *, force: bool = False) -> Report:
    """Encodes what a dataset file's output lacks, checks it, and publishes a version if anything has changed.

    The report has the fields of `--json` as attributes. Every failure raises a LatentprepError, so that no script goes
    on to train on the version before. If a guard, a check or an export failed, the error has the report as `report`.
    """
    report = _build(file, Request(force=force))
    if report.error:
        failure = RunFailed(report.error)
        failure.report = report
        raise failure
    return report


def _build(file: str | os.PathLike[str], request: Request) -> Report:
    with as_our_errors():
        return in_process.build(local_path(file), request, ProgressLines(log.info))
