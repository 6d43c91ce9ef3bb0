"""`latentprep.dataloader`: one version's rows as shuffled, resumable batches."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, get_args

import torch
import torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader

from latentprep.recipes import DEFAULT_RECIPE
from latentprep.schema.columns import Latents
from latentprep.schema.errors import NewerFormat, SettingsError
from latentprep.schema.samples import TRAIN
from latentprep.store.locations import open_backend
from latentprep.training.batches import Batches
from latentprep.training.blend import Blend, Location
from latentprep.training.collator import collator_of
from latentprep.training.mixing import Captions, Mix
from latentprep.training.normalising import collate_normalised, rules_of
from latentprep.training.position import Pace, Position, Stretch
from latentprep.training.schedule import DEFAULT, BatchSize, Leftovers

log = logging.getLogger("latentprep")
# It covers the order of the rows too: a state is only a place in that order.
STATE_FORMAT = 2
_IN_FORMAT_1: dict[str, Any] = {"weights": ["1"], "split": TRAIN, "captions": "all", "earlier": []}
_TORCH_OPTIONS = ("pin_memory", "prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def dataloader(
    output: Location | Mapping[Any, float],
    *,
    version: int | Mapping[Any, int] | None = None,
    split: str = TRAIN,
    captions: Captions = "all",
    batch_size: BatchSize = 1,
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

    Several datasets are given with their weights, which say how often an epoch has each of their rows.
    With `normalize`, latents are as the model's transformer takes them, and not as they are stored.
    `options` go to the collator, except for those of torch's DataLoader that tune its workers.
    """
    rank, world_size = _place(rank, world_size)
    if leftovers not in get_args(Leftovers):
        raise SettingsError(f"leftovers must be 'drop' or 'pad', not {leftovers!r}.")
    if captions not in get_args(Captions):
        raise SettingsError(f"captions must be 'all' or 'one', not {captions!r}.")
    batch_size, blend = _checked(batch_size), Blend(output, version)
    catalog, mix = blend.catalogs[0], blend.mix(split, captions, int(seed))
    _require_sizes(batch_size, blend, mix)
    position = Position(mix, Pace(world_size, batch_size, int(seed), leftovers), rank, options.pop("epoch", 0))
    _require_a_step(blend, position)

    torch_options = {name: options.pop(name) for name in _TORCH_OPTIONS if name in options}
    recipe = catalog.recipe or DEFAULT_RECIPE
    if empty_caption:
        collator_of(recipe, {"empty_caption": {}})  # not every recipe has such a thing
        options["empty_caption"] = catalog.empty_caption(open_backend(catalog.location))
    collate = collator_of(recipe, options | {"seed": seed})
    latents = catalog.scaling.main if catalog.scaling else None
    if normalize:
        collate = partial(collate_normalised, collate, rules_of(catalog))
        latents = latents and latents.once_normalised()
    if rank == 0:
        _announce(blend, position)
    choices = {"split": split, "captions": captions}
    return Loader(
        blend, choices, Batches(blend.catalogs, collate), position, latents, num_workers=num_workers, **torch_options
    )


class Loader(StatefulDataLoader):  # type: ignore[misc]
    """Each pass is a new epoch. Its state is a place in the schedule, and so is the same for any number of workers."""

    def __init__(
        self,
        blend: Blend,
        choices: dict[str, str],
        batches: Batches,
        position: Position,
        latents: Latents | None,
        **options: Any,
    ) -> None:
        """`latents` says what is left for the trainer to do to a batch's latents."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'set_vital' is deprecated")  # torchdata's own call
            # With a generator of its own, starting a pass leaves the trainer's random numbers alone.
            super().__init__(batches, None, sampler=position, collate_fn=_as_is, generator=torch.Generator(), **options)
        self._position, self._blend, self._choices = position, blend, choices
        self.version = blend.version
        self.scaling_factor = latents.factor_for_batches if latents else None
        self.shift_factor = (latents.shift or 0.0) if latents else None
        self.latents_mean, self.latents_std = (latents.mean, latents.std) if latents else (None, None)

    @property
    def dropped(self) -> int:
        return max(-self._position.surplus, 0)

    @property
    def padded(self) -> int:
        return max(self._position.surplus, 0)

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
        position, pace = self._position, self._position.pace
        shape = {"world_size": pace.world_size, "batch_size": pace.batch_size}
        place = {"epoch": self.epoch, "step": position.step, "earlier": [list(each) for each in position.earlier]}
        return deepcopy(self._fixed() | shape | place | {"format": STATE_FORMAT})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """After a change of world size or batch size, the rest of the epoch has the rows that had not been seen."""
        if state_dict.get("format", 0) > STATE_FORMAT:
            raise NewerFormat("That loader state is from a later release. Upgrade latentprep.")
        fixed, state, pace = self._fixed(), _IN_FORMAT_1 | dict(state_dict), self._position.pace
        if not state.keys() >= {*fixed, "world_size", "batch_size", "epoch", "step"}:
            raise SettingsError("That is not the state of a latentprep dataloader.")
        for name, value in fixed.items():
            if (saved := state[name]) == value:
                continue
            if name == "rows":
                raise SettingsError(f"That state is of another dataset than {self._blend.location}.")
            raise SettingsError(
                f"That state was saved with {name}={saved!r}, and this loader has {name}={value!r}, so samples would "
                f"be repeated or missed. Give {name}={saved!r}, or begin a new epoch with set_epoch instead."
            )
        earlier = [Stretch(*each) for each in state["earlier"]]
        last = Stretch(state["world_size"], state["batch_size"], state["step"])
        if last[:2] == (pace.world_size, pace.batch_size):
            self._position.move_to(state["epoch"], last.steps, earlier)
        else:
            self._position.move_to(state["epoch"], 0, [*earlier, last] if last.steps else earlier)

    def _fixed(self) -> dict[str, Any]:
        """What decides the rows of an epoch, and their order."""
        blend, pace = self._blend, self._position.pace
        version = blend.numbers if len(blend.numbers) > 1 else blend.numbers[0]
        rows = {"version": version, "rows": blend.identity, "weights": blend.weights}
        return rows | self._choices | {"seed": pace.seed, "leftovers": pace.leftovers}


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


def _checked(batch_size: BatchSize) -> BatchSize:
    sizes = {**batch_size} if isinstance(batch_size, Mapping) else {DEFAULT: batch_size}
    for size in sizes.values():
        if size < 1:
            raise SettingsError(f"batch_size must be at least 1, not {size}.")
    return int(sizes[DEFAULT]) if [*sizes] == [DEFAULT] else {bucket: int(size) for bucket, size in sizes.items()}


def _require_sizes(batch_size: BatchSize, blend: Blend, mix: Mix) -> None:
    if isinstance(batch_size, int):
        return
    buckets = sorted({bucket for catalog in blend.catalogs for bucket in catalog.buckets})
    if unknown := [name for name in batch_size if name not in (*buckets, DEFAULT)]:
        raise SettingsError(f"batch_size: there is no bucket {unknown[0]!r}. The buckets are: {', '.join(buckets)}.")
    if DEFAULT not in batch_size and (lacking := mix.buckets - batch_size.keys()):
        raise SettingsError(f"batch_size has no size for the bucket {min(lacking)}. Add it, or {DEFAULT!r}.")


def _require_a_step(blend: Blend, position: Position) -> None:
    if not (schedule := position.schedule).rows:
        raise SettingsError(f"{blend.location} has no rows{'' if blend.weights == ['1'] else ' at these weights'}.")
    if not len(position):
        raise SettingsError(
            f"An epoch would be empty: {schedule.rows:,} rows in {len(schedule.buckets)} buckets do not give each of "
            f"{schedule.world_size} ranks a batch of {schedule.batch_size} from one bucket. "
            "Use a smaller batch_size, or leftovers='pad'."
        )


def _announce(blend: Blend, position: Position) -> None:
    for catalog in blend.catalogs:
        if catalog.version and catalog.version.made_with.stand_in:
            log.warning(f"{catalog.location} was made with random weights. It is fit for trials only.")
    schedule, surplus = position.schedule, position.surplus
    if surplus > 0:
        log.warning(f"Each epoch has its {schedule.rows:,} rows, and repeats {surplus:,} to fill its batches.")
    elif surplus < 0:
        small = sum(len(rows) for bucket, rows in schedule.buckets.items() if len(rows) < schedule.size_of(bucket))
        never = f" {small:,} of them are in buckets smaller than a batch, and are never read." if small else ""
        log.warning(
            f"Each epoch drops {-surplus:,} of {schedule.rows:,} rows, which do not fill a step.{never} "
            "leftovers='pad' keeps them."
        )
