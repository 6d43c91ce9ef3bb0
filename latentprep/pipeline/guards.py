"""Reasons to stop a run that would publish, or pay for, something that nobody meant."""

from collections import Counter
from collections.abc import Sequence

from latentprep.config.dataset_file import Dataset
from latentprep.pipeline.run import Request, Run, Settings
from latentprep.recipes import get_recipe
from latentprep.schema.errors import Held, RunFailed, SettingsError
from latentprep.schema.samples import Notice, Sample
from latentprep.store.versions import Version, Versions

_OVERRIDE = "To go on all the same, use --force, or `force` in the trigger form."


def guard_hold(request: Request, parent: Version | None, versions: Versions) -> None:
    """The next run would otherwise publish again what was just rolled back."""
    if parent is None or (rollback := versions.holding(parent)) is None:
        return
    if request.unattended:
        raise Held(f"Version {rollback.number} is a rollback. Scheduled runs wait until someone refreshes by hand.")
    if request.attempt > 1 and request.asked_at < rollback.published_at:
        raise Held(f"Version {rollback.number} is a rollback, made while this run was under way. So the run has ended.")


def guard_recipe(dataset: Dataset, parent: Version) -> None:
    """A backfill has only the parent's samples to go on."""
    before, now = get_recipe(parent.columns.recipe), dataset.recipe
    imported = {name for name, used in parent.made_with.encoders.items() if used.column in parent.columns.imported}
    if before.manifest_keys != now.manifest_keys or not imported <= {spec.name for spec in now.encoders}:
        raise SettingsError(
            f"recipe: the samples of {before.name} cannot be backfilled to {now.name}. Refresh instead."
        )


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


def guard_removals(run: Run, samples: Sequence[Sample], rejections: Sequence[Notice]) -> None:
    """A source that is half mounted, or the wrong one, looks like a removal. A renamed or replaced file does not."""
    request, parent, before = run.settings.request, run.settings.parent, run.parent_samples
    ids, contents = {each.id for each in samples} | {each.id for each in rejections}, set(map(_content, samples))
    lost = [sample.id for sample in before if sample.id not in ids and _content(sample) not in contents]
    if not lost or request.force:
        return
    found = f"The source has lost {len(lost)} of the {len(before)} rows of version {parent}, such as {lost[0]}."
    if request.kind == "backfill":
        raise RunFailed(f"{found} A backfill drops no row. Put the files back, or refresh instead.")
    if len(lost) / len(before) > run.dataset.max_removed:
        raise RunFailed(f"{found} That is more than max_removed ({run.dataset.max_removed:g}) allows. {_OVERRIDE}")


def _content(sample: Sample) -> str:
    """A sample with details is more than its file, which many others may share, and need not have one."""
    if sample.file_sha256 and not sample.details:
        return sample.file_sha256
    return " ".join(sorted(sample.features.values()))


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
