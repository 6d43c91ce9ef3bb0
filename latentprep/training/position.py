"""A loader's place: its epoch, and the steps that it has taken there with each world size and batch size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from latentprep.training.batches import Order
from latentprep.training.mixing import Mix
from latentprep.training.schedule import BatchSize, Leftovers, Schedule, Steps


class Stretch(NamedTuple):
    """Steps that a job of another shape took earlier in the epoch."""

    world_size: int
    batch_size: BatchSize
    steps: int


@dataclass(frozen=True)
class Pace:
    world_size: int
    batch_size: BatchSize
    seed: int
    leftovers: Leftovers


class Position:
    """The sampler. Trainers such as Lightning look for `set_epoch` here."""

    def __init__(self, mix: Mix, pace: Pace, rank: int, epoch: int) -> None:
        self._mix, self.pace, self._rank = mix, pace, rank
        self._planned: tuple[object, Schedule, Steps] | None = None
        self.move_to(epoch, 0)

    def move_to(self, epoch: int, step: int, earlier: Sequence[Stretch] = ()) -> None:
        """`step` counts from the end of the earlier stretches."""
        self.epoch, self.step, self.earlier = int(epoch), int(step), tuple(earlier)
        self._first_step = self.step
        self.used = False  # whether a pass has taken a batch from here
        self.owner: object = None  # the pass that may go on from here

    def set_epoch(self, epoch: int) -> None:
        if epoch == self.epoch:  # so a restored place stays
            self.move_to(epoch, self._first_step, self.earlier)
        else:
            self.move_to(epoch, 0)

    @property
    def schedule(self) -> Schedule:
        return self._plan()[0]

    @property
    def surplus(self) -> int:
        """Rows that the epoch repeats or, if negative, leaves out."""
        schedule, steps = self._plan()
        return steps.draws - schedule.rows

    def __len__(self) -> int:
        return len(self._plan()[1])

    def __iter__(self) -> Iterator[Order]:
        epoch = self.epoch
        return (Order(epoch, rows) for rows in self._plan()[1].of_rank(self._rank, self.step))

    def _plan(self) -> tuple[Schedule, Steps]:
        """Goes through the earlier stretches again, each with what those before it left, and then plans the rest."""
        if self._planned is None or self._planned[0] != (self.epoch, self.earlier):
            rest = Schedule(self._mix.draws(self.epoch), **vars(self.pace))
            for world_size, batch_size, steps in self.earlier:
                seen = replace(rest, world_size=world_size, batch_size=batch_size).epoch(self.epoch).seen_in(steps)
                rest = replace(rest, buckets=rest.without(seen), uneven=True)
            self._planned = (self.epoch, self.earlier), rest, rest.epoch(self.epoch)
        return self._planned[1:]
