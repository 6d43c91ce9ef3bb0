"""The dataset file's `exports`: the trainers' folders that each run keeps up to date."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Literal

from latentprep.config.sections import Section, Text, absolute
from latentprep.schema.errors import SettingsError

TrainerName = Literal["musubi-tuner", "ltx-trainer", "diffsynth", "webdataset"]


class Export(Section, frozen=True):
    to: TrainerName
    output: Text


def is_within(place: str, other: str) -> bool:
    return f"{place}/".startswith(f"{other.rstrip('/')}/")


def located(exports: Sequence[Export], base: Path, taken: Iterable[str]) -> tuple[Export, ...]:
    """Makes the outputs absolute. None may be in another, or in a place that is `taken` by the dataset itself."""
    found = tuple(each.model_copy(update={"output": absolute(each.output, base)}) for each in exports)
    outputs = [each.output for each in found]
    for output, other in [*permutations(outputs, 2), *((output, place) for place in taken for output in outputs)]:
        if is_within(output, other):
            raise SettingsError(
                f"exports: {output} is in {other}. Give each export a folder of its own, outside the dataset's "
                "source and output."
            )
    return found
