"""Reasons to stop a run that would publish something that nobody meant."""

from collections import Counter
from collections.abc import Sequence

from latentprep.errors import RunFailed
from latentprep.samples import Notice
from latentprep.steps.run import Run


def guard_rejections(run: Run, rows: int, rejections: Sequence[Notice]) -> None:
    inputs, limit = rows + len(rejections), run.dataset.max_rejected
    if rows and len(rejections) / inputs <= limit:
        return
    reasons = Counter(rejection.reason for rejection in rejections).most_common()
    example = next(rejection for rejection in rejections if rejection.reason == reasons[0][0])
    counts = ", ".join(f"{count} {reason}" for reason, count in reasons)
    if not rows:
        raise RunFailed(f"Every input was rejected ({counts}). For example, {example}")
    raise RunFailed(
        f"{len(rejections)} of {inputs} inputs were rejected ({counts}), more than max_rejected ({limit:g}) allows. "
        f"Mend them, or raise max_rejected. For example, {example}"
    )
