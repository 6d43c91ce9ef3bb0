"""Reasons to stop a run that would publish, or pay for, something that nobody meant."""

from collections import Counter
from collections.abc import Sequence

from latentprep.errors import Held, RunFailed
from latentprep.samples import Notice, Sample
from latentprep.steps.run import Request, Run, Settings
from latentprep.store.backend import Backend
from latentprep.store.marks import Marks
from latentprep.store.versions import Version

_OVERRIDE = "To go on all the same, use --force, or `force` in the trigger form."


def guard_hold(request: Request, parent: Version | None, store: Backend) -> None:
    """The next scheduled run would otherwise publish again what was just rolled back."""
    if request.unattended and parent and parent.kind == "rollback" and parent.number not in Marks(store, "resumed"):
        raise Held(f"Version {parent.number} is a rollback. Scheduled runs wait until someone runs by hand.")


def guard_unattended(settings: Settings, parent: Version | None) -> None:
    if not settings.request.unattended or parent is None:
        return
    before, now = parent.made_with, settings.made_with
    changed = [name for name, used in now.encoders.items() if before.encoders.get(name) != used]
    if before.decoder_revision != now.decoder_revision and not settings.columns.imported:
        changed.append("the video decoder")
    if changed:
        raise RunFailed(
            f"Since version {parent.number}, the weights, precision or code changed for: {', '.join(changed)}. "
            f"A scheduled run does not encode a whole dataset again. Trigger {settings.dataset.name}_backfill to do so."
        )


def guard_removals(run: Run, inputs: int) -> None:
    """A source that is half mounted, or half copied, looks like a removal."""
    parent, limit = run.parent, run.dataset.max_removed
    if parent and (parent.inputs - inputs) / parent.inputs > limit and not run.settings.request.force:
        raise RunFailed(
            f"The source has {inputs} inputs, and version {parent.number} had {parent.inputs}. "
            f"That is a larger loss than max_removed ({limit:g}) allows. {_OVERRIDE}"
        )


def guard_rejections(run: Run, rows: int, rejections: Sequence[Notice]) -> None:
    inputs, limit = rows + len(rejections), run.dataset.max_rejected
    if not inputs:
        raise RunFailed(f"{run.dataset.source} holds no rows.")
    if rows and (len(rejections) / inputs <= limit or run.settings.request.force):
        return
    reasons = Counter(rejection.reason for rejection in rejections).most_common()
    example = next(rejection for rejection in rejections if rejection.reason == reasons[0][0])
    counts = ", ".join(f"{count} {reason}" for reason, count in reasons)
    if not rows:
        raise RunFailed(f"Every input was rejected ({counts}). For example, {example}")
    raise RunFailed(
        f"{len(rejections)} of {inputs} inputs were rejected ({counts}), more than max_rejected ({limit:g}) allows. "
        f"For example, {example}\nMend them, or raise max_rejected. {_OVERRIDE}"
    )


def no_pixels(samples: Sequence[Sample], why: str) -> RunFailed:
    """A backfill never drops a row for want of its file."""
    more = f" and {len(samples) - 20} more" if len(samples) > 20 else ""
    names = ", ".join(sample.id for sample in samples[:20])
    return RunFailed(f"{len(samples)} rows must be encoded again, but {why}. The rows: {names}{more}")
