"""Reasons to stop a run that would publish, or pay for, something that nobody meant."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from latentprep.config.reading import Reading, Select
from latentprep.pipeline.artifacts import Checked, Receipt, Request, Settings
from latentprep.pipeline.losses import lost_rows
from latentprep.recipes import get_recipe
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import DataError, Held, RunFailed, SettingsError
from latentprep.schema.samples import Notice, Sample
from latentprep.sources.kinds import cannot_encode
from latentprep.store.backend import THREADS, Backend
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Keyed, Spool
from latentprep.store.shards import Shard
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions


def _forcing(settings: Settings) -> str:
    """Says how to go past a guard from where the run was started. Only a run in Airflow has a label."""
    if settings.request.label:
        return f"trigger {settings.dataset.name}_{settings.request.kind} again with Force on"
    return "run again with --force"


def _reassurance(parent: int | None) -> str:
    return (
        "First check that the source is mounted, and has all its files. "
        f"Nothing was published, and training jobs still use version {parent}."
    )


@contextmanager
def guard_empty_source(parent: Version | None) -> Iterator[None]:
    """Adds advice if listing the source finds nothing where the last version found rows."""
    try:
        yield
    except RunFailed as error:
        if parent is None:
            raise
        raise RunFailed(f"{error}\n{_reassurance(parent.number)}") from None


def guard_hold(request: Request, parent: Version | None, versions: Versions) -> None:
    """Stops a scheduled run after a rollback, since it would publish again what was just rolled back."""
    if parent is None or (rollback := versions.holding(parent)) is None:
        return
    if request.unattended:
        raise Held(f"Version {rollback.number} is a rollback. Scheduled runs wait until someone refreshes by hand.")
    if request.attempt > 1 and request.asked_at < rollback.published_at:
        raise Held(f"Version {rollback.number} is a rollback, made while this run was under way. So the run has ended.")


def guard_damage(request: Request, damage: DataError | None, from_parent: bool) -> None:
    """Only a person goes past a newest version that cannot be read: it may have been a rollback, or had other rows."""
    if damage and (request.unattended or from_parent):
        raise RunFailed(f"{damage} Until then, scheduled runs and backfills stop here.")


def guard_recipe(dataset: Dataset, parent: Version) -> None:
    """Refuses a backfill to a recipe that needs more than the last version's samples hold."""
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


def guard_imported_sizes(settings: Settings, parent: Version | None, samples: Spool[Sample]) -> None:
    """Refuses a change of `video` for imported rows. They have no videos to cut again, so it would do nothing."""
    stays_imported = parent and parent.columns.imported and settings.columns.imported
    if parent and stays_imported and samples and parent.made_with.video != settings.made_with.video:
        raise cannot_encode(samples, "they were imported without their videos. Put `video` back as it was")


def guard_removals(settings: Settings, before: Keyed[Sample], samples: Spool[Sample], notices: Spool[Notice]) -> None:
    """Stops a run whose source has lost too much, as when it is half mounted. A renamed or replaced file is no loss."""
    request, parent, limit = settings.request, settings.parent, settings.dataset.max_removed
    if request.force or not before:
        return
    lost, example = lost_rows(before, samples, notices)
    if not lost:
        return
    found = f"The source has lost {lost:,} of the {len(before):,} rows of version {parent}, such as {example}."
    if request.kind == "backfill":
        raise RunFailed(f"{found} A backfill drops no row. Put the files back, or refresh instead.")
    if lost / len(before) > limit:
        raise RunFailed(
            f"{found} That is more than max_removed ({limit:g}) allows.\n{_reassurance(parent)}\n"
            f"If the rows are meant to go, {_forcing(settings)}."
        )


def guard_selection(inputs: int, excluded: Mapping[str, int]) -> None:
    if excluded and not inputs:
        rules = ", ".join(f"{count:,} by {rule}" for rule, count in excluded.items())
        raise RunFailed(f"select has left out every input: {rules}.")


def guard_import(dataset: Dataset) -> None:
    """Refuses the settings that would do nothing to imported rows, which have their tensors and no files."""
    plain = Reading(select=Select(holdout=dataset.select.holdout))
    unused = [key for key in ("captions", "select", "curate") if getattr(dataset, key) != getattr(plain, key)]
    if unused := unused + ["manifest.keep"] * bool(dataset.manifest.keep):
        raise SettingsError(f"{unused[0]}: imported rows stay as they are. Only select.holdout applies to them.")


def guard_rejections(settings: Settings, rows: int, rejections: Sequence[Notice]) -> None:
    inputs, limit = rows + len(rejections), settings.dataset.max_rejected
    if not inputs:
        raise RunFailed(f"{settings.dataset.source_in_words} holds no rows.")
    if rows and (len(rejections) / inputs <= limit or settings.request.force):
        return
    reasons = Counter(rejection.reason for rejection in rejections).most_common()
    example = next(rejection for rejection in rejections if rejection.reason == reasons[0][0])
    counts = ", ".join(f"{count} {reason}" for reason, count in reasons)
    if not rows:
        raise RunFailed(f"Every input was rejected ({counts}). For example, {example}")
    raise RunFailed(
        f"{len(rejections)} of {inputs} inputs were rejected ({counts}), more than max_rejected ({limit:g}) allows. "
        f"For example, {example}\nMend them, or raise max_rejected. To go on without them, {_forcing(settings)}."
    )


class Check(NamedTuple):
    stamps: dict[str, str]  # of the shards, by key, before they were read
    errors: list[str]


@contextmanager
def checking(check: str, batch: int, shards: Sequence[Shard], store: Backend, checked: Checked) -> Iterator[Check]:
    """Collects a check's errors. With none it leaves the receipt that publish asks for, and otherwise stops the run."""
    entries = filter(None, ahead(store.stat, (shard.key for shard in shards), THREADS))
    receipt, errors = Receipt(stamps={entry.key: entry.stamp for entry in entries}), list[str]()
    yield Check(receipt.stamps, errors)
    checked.receipt(check, batch).write(None if errors else receipt)
    if errors:
        more = [f"... and {len(errors) - 10} more."] if len(errors) > 10 else []
        raise RunFailed("\n".join([f"{check} failed, so nothing was published:", *errors[:10], *more]))
