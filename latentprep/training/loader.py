"""`latentprep.dataloader`: one version's rows as shuffled, resumable batches."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, get_args

import torch
import torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader

from latentprep.recipes import DEFAULT_RECIPE
from latentprep.schema.columns import Latents
from latentprep.schema.errors import NewerFormat, SettingsError
from latentprep.store.locations import open_backend
from latentprep.training.batches import Batches, Order
from latentprep.training.catalog import Catalog, open_catalog
from latentprep.training.collator import collator_of
from latentprep.training.normalising import collate_normalised, rules_of
from latentprep.training.schedule import Leftovers, Schedule

log = logging.getLogger("latentprep")
# It covers the order of the rows too: a state is only a place in that order.
STATE_FORMAT = 1
_TORCH_OPTIONS = ("pin_memory", "prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def dataloader(
    output: str | os.PathLike[str],
    *,
    version: int | None = None,
    batch_size: int = 1,
    num_workers: int = 0,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    leftovers: Leftovers = "drop",
    empty_caption: bool = False,
    normalize: bool = False,
    **options: Any,
) -> "Loader":
    """Batches from a dataset's output, a pulled folder, or a folder of FastVideo parquet, local or in S3.

    With `normalize`, latents are as the model's transformer takes them, and not as they are stored.
    `options` go to the collator, except for those of torch's DataLoader that tune its workers.
    """
    rank, world_size = _place(rank, world_size)
    if batch_size < 1:
        raise SettingsError(f"batch_size must be at least 1, not {batch_size}.")
    if leftovers not in get_args(Leftovers):
        raise SettingsError(f"leftovers must be 'drop' or 'pad', not {leftovers!r}.")
    store = open_backend(os.fspath(output))
    catalog = open_catalog(store, None if version is None else int(version))
    schedule = Schedule(catalog.buckets, int(batch_size), world_size, int(seed), leftovers)
    _require_a_step(catalog, schedule)

    torch_options = {name: options.pop(name) for name in _TORCH_OPTIONS if name in options}
    position = _Position(schedule, rank, options.pop("epoch", 0))
    recipe = catalog.recipe or DEFAULT_RECIPE
    if empty_caption:
        collator_of(recipe, {"empty_caption": {}})  # not every recipe has such a thing
        options["empty_caption"] = catalog.empty_caption(store)
    collate = collator_of(recipe, options | {"seed": seed})
    latents = catalog.scaling.main if catalog.scaling else None
    if normalize:
        collate = partial(collate_normalised, collate, rules_of(catalog))
        latents = latents and latents.once_normalised()
    if rank == 0:
        _announce(catalog, schedule)
    return Loader(catalog, Batches(catalog, collate), position, latents, num_workers=num_workers, **torch_options)


class _Position:
    """The sampler. Trainers such as Lightning look for `set_epoch` here."""

    def __init__(self, schedule: Schedule, rank: int, epoch: int) -> None:
        self.schedule, self._rank = schedule, rank
        self.move_to(epoch, 0)

    def move_to(self, epoch: int, step: int) -> None:
        self.epoch, self.step = int(epoch), int(step)
        self._first_step = self.step
        self.used = False  # whether a pass has taken a batch from here
        self.owner: object = None  # the pass that may go on from here

    def set_epoch(self, epoch: int) -> None:
        self.move_to(epoch, self._first_step if epoch == self.epoch else 0)  # so a restored place stays

    def __len__(self) -> int:
        return self.schedule.steps

    def __iter__(self) -> Iterator[Order]:
        epoch = self.epoch
        return (Order(epoch, rows.tolist()) for rows in self.schedule.epoch(epoch)[self.step :, self._rank])


class Loader(StatefulDataLoader):  # type: ignore[misc]
    """Each pass is a new epoch. Its state is a place in the schedule, and so is the same for any number of workers."""

    def __init__(
        self, catalog: Catalog, batches: Batches, position: _Position, latents: Latents | None, **options: Any
    ) -> None:
        """`latents` says what is left for the trainer to do to a batch's latents."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")  # torchdata's own call
            # With a generator of its own, starting a pass leaves the trainer's random numbers alone.
            super().__init__(batches, None, sampler=position, collate_fn=_as_is, generator=torch.Generator(), **options)
        self._position, self._catalog = position, catalog
        self.version = catalog.version.number if catalog.version else None
        self.scaling_factor = latents.factor_for_batches if latents else None
        self.shift_factor = (latents.shift or 0.0) if latents else None
        self.latents_mean, self.latents_std = (latents.mean, latents.std) if latents else (None, None)
        self.dropped, self.padded = max(-position.schedule.surplus, 0), max(position.schedule.surplus, 0)

    @property
    def epoch(self) -> int:
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        self._position.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        position = self._position
        if position.used:
            position.move_to(position.epoch + 1, 0)
        position.owner = this_pass = object()
        try:
            for batch in super().__iter__():
                position.step, position.used = position.step + 1, True
                yield batch
                if position.owner is not this_pass:
                    raise SettingsError(
                        "This pass cannot go on, because another pass, set_epoch or load_state_dict has moved the "
                        "loader since. Begin a new pass, or use a second loader to look at other batches."
                    )
        finally:
            if not self.persistent_workers:
                self._iterator = None  # which ends the workers of a pass that was left early
        position.move_to(position.epoch + 1, 0)

    def state_dict(self) -> dict[str, Any]:
        """Gives the loader's place as plain numbers and text, which are the same on every rank."""
        return self._fixed() | {"format": STATE_FORMAT, "epoch": self.epoch, "step": self._position.step}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        fixed = self._fixed()
        if state_dict.get("format", 0) > STATE_FORMAT:
            raise NewerFormat("That loader state is from a later release. Upgrade latentprep.")
        if not state_dict.keys() >= {*fixed, "epoch", "step"}:
            raise SettingsError("That is not the state of a latentprep dataloader.")
        for name, value in fixed.items():
            if (saved := state_dict[name]) == value:
                continue
            if name == "rows":
                raise SettingsError(f"That state is of another dataset than {self._catalog.location}.")
            raise SettingsError(
                f"That state was saved with {name}={saved!r}, and this loader has {name}={value!r}, so samples would "
                f"be repeated or missed. Give {name}={saved!r}, or begin a new epoch with set_epoch instead."
            )
        self._position.move_to(state_dict["epoch"], state_dict["step"])

    def _fixed(self) -> dict[str, Any]:
        """What decides the order of the rows."""
        settings = ("world_size", "batch_size", "seed", "leftovers")
        chosen = {name: getattr(self._position.schedule, name) for name in settings}
        return {"version": self.version, "rows": self._catalog.identity} | chosen


def _as_is(batch: dict[str, Any]) -> dict[str, Any]:
    return batch


def _place(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized():
        rank = dist.get_rank() if rank is None else rank
        world_size = dist.get_world_size() if world_size is None else world_size
    elif world_size is None and rank is None and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SettingsError(
            "WORLD_SIZE is set, but torch.distributed has not been started, so every process would read the same "
            "samples. Call init_process_group first, or give rank and world_size."
        )
    elif rank is None and world_size not in (None, 1):
        raise SettingsError(f"world_size is {world_size}, but torch.distributed has not been started. Give rank too.")
    rank, world_size = rank or 0, 1 if world_size is None else world_size
    if not 0 <= rank < world_size:
        raise SettingsError(f"rank must be at least 0 and below world_size, which is {world_size}, but it is {rank}.")
    return int(rank), int(world_size)


def _require_a_step(catalog: Catalog, schedule: Schedule) -> None:
    if not schedule.rows:
        raise SettingsError(f"{catalog.location} has no rows.")
    if not schedule.steps:
        raise SettingsError(
            f"An epoch would be empty: {schedule.rows:,} rows in {len(schedule.buckets)} buckets do not give each of "
            f"{schedule.world_size} ranks a batch of {schedule.batch_size} from one bucket. "
            "Use a smaller batch_size, or leftovers='pad'."
        )


def _announce(catalog: Catalog, schedule: Schedule) -> None:
    if catalog.version and catalog.version.made_with.stand_in:
        log.warning(f"{catalog.location} was made with random weights. It is fit for trials only.")
    if schedule.surplus > 0:
        log.warning(f"Each epoch has its {schedule.rows:,} rows, and repeats {schedule.surplus:,} to fill its batches.")
    elif schedule.surplus < 0:
        small = sum(len(rows) for rows in schedule.buckets.values() if len(rows) < schedule.batch_size)
        never = f" {small:,} of them are in buckets smaller than a batch, and are never read." if small else ""
        log.warning(
            f"Each epoch drops {-schedule.surplus:,} of {schedule.rows:,} rows, which do not fill a step.{never} "
            "leftovers='pad' keeps them."
        )
