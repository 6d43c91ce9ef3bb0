"""What a trainer's module declares: which files a version's rows become, what is in them, and how to train on them."""

import re
import shlex
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, BinaryIO, ClassVar, NamedTuple

import torch

from latentprep.recipes import get_recipe
from latentprep.schema.columns import TokenShape
from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.samples import TRAIN, Sample
from latentprep.store.version_file import Version
from latentprep.training.normalising import latents_by_column, normalised

Row = Mapping[str, Any]  # as `open_dataset` gives it, with raw latents


class Item(NamedTuple):
    """One live row, before it is read."""

    number: int  # among the version's rows
    sample: Sample

    @property
    def name(self) -> str:
        """A name that follows from the row's id alone, and has only lower-case letters, digits and hyphens.

        Trainers give meanings to underscores, dots and brackets, and some disks ignore case.
        """
        stem = unicodedata.normalize("NFKD", PurePosixPath(self.sample.file_name).stem).encode("ascii", "ignore")
        words = "-".join(re.findall(r"[a-z0-9]+", stem.decode().lower()))[:40].rstrip("-")
        return f"{words or 'sample'}-{digest(self.sample.id)[:16]}"

    @property
    def folder(self) -> str:
        """Where its files' keys begin. A row that is held out lies where no trainer looks by itself."""
        return "" if self.sample.split == TRAIN else f"{self.sample.split}/"

    @property
    def names(self) -> list[str]:
        """A name for each of its repeats, for a trainer that reads every file once an epoch."""
        return [self.name, *(f"{self.name}-{copy}" for copy in range(2, self.sample.repeats + 1))]


@dataclass(frozen=True)
class File:
    key: str
    made_of: str  # a digest of all that decides its content, which is known without reading a row
    write: Callable[[BinaryIO, Iterator[Row]], None]  # is given its group's rows. Equal rows must give equal bytes


class Group(NamedTuple):
    """Files that are made of the same rows. Several rows come as a stream, and so can make only one file."""

    items: Sequence[Item]
    files: Sequence[File]


class Trainer(ABC):
    revision: ClassVar[int] = 1  # raise it when the files' content changes, and the next export writes them again
    reads: ClassVar[str]  # matches the keys that the trainer would take for samples, whoever wrote them
    needs_known_scale: ClassVar[bool] = True

    def __init__(self, version: Version, location: str, samples: Callable[[], Iterable[Sample]]) -> None:
        self.version, self.location, self.recipe = version, location, version.columns.recipe
        self._samples, scaling = samples, version.made_with.scaling
        if scaling is None and self.needs_known_scale:
            raise SettingsError(
                f"Version {version.number} has imported latents, and nothing says how they are scaled. A trainer would "
                "take a wrong scale without an error. Build the dataset from its clips, or export to webdataset."
            )
        self._rules = latents_by_column(self.recipe, scaling) if scaling else {}
        self._shared = digest(self.revision, self.recipe, version.columns.dtype, scaling and scaling.model_dump())
        encoders = get_recipe(self.recipe).encoders
        self._outputs = {slot: output for spec in encoders for slot, output in spec.slots(spec.name).items()}
        self.text_columns = [output.column for output in self._outputs.values() if output.role == "text"]
        self.picture_columns = [output.column for output in self._outputs.values() if output.role != "text"]

    @abstractmethod
    def groups(self) -> Iterator[Group]:
        """Gives the same each time that it is called, and holds only the group in hand."""

    def configs(self) -> dict[str, str]:
        """Small text files by key, which the user may edit. It is called after a pass through `groups`."""
        return {}

    @abstractmethod
    def commands(self) -> list[str]: ...

    @abstractmethod
    def notes(self) -> list[str]:
        """The traps that apply to this version."""

    def held_out_note(self, how: str = "") -> list[str]:
        held = {f"{split}/": rows for split, rows in self.version.splits.items() if split != TRAIN}
        note = f"Held out, and not trained on: {sum(held.values()):,} of the rows, in {' and '.join(held)}.{how}"
        return [note] if held else []

    def items(self) -> Iterator[Item]:
        return (Item(number, sample) for number, sample in enumerate(self._samples()))

    def made_of(self, sample: Sample, columns: Collection[str], *values: object) -> str:
        """Digests the features that fill these columns, and any other values that go into a file."""
        features = [sample.features.get(slot) for slot, output in self._outputs.items() if output.column in columns]
        return digest(self._shared, features, values)

    def normalised(self, row: Row, column: str) -> torch.Tensor:
        return normalised(row[column][None], self._rules[column])[0]

    def padded_text(self, row: Row, column: str, on_the_left: bool = False) -> torch.Tensor:
        """Pads with zeros to the encoder's limit."""
        shape, text = self.version.columns.shapes[column], row[column]
        assert isinstance(shape, TokenShape)
        missing = shape.max_tokens - len(text)
        return torch.nn.functional.pad(text, (0, 0, missing, 0) if on_the_left else (0, 0, 0, missing))

    @property
    def is_remote(self) -> bool:
        return self.location.startswith("s3://")

    def path(self, key: str = "") -> str:
        """Where the trainer will find a file. For an export in S3, that is in the copy that `fetching` makes."""
        root = f"{self.version.dataset}-export" if self.is_remote else self.location
        return f"{root}/{key}" if key else root

    def fetching(self) -> list[str]:
        """The command that comes first, for a trainer that reads only local files."""
        words = ["aws", "s3", "sync", "--delete", "--exact-timestamps", self.location, self.path()]
        return [shlex.join(words)] if self.is_remote else []

    def fetching_note(self) -> list[str]:
        note = f"The sync undoes every change in {self.path()}. Keep edited configs and your own files outside it."
        return [note] if self.is_remote else []


def wan_condition(row: Row) -> torch.Tensor:
    """Gives [20, t, h, w]: four channels that mark the first frame, and then the condition, which is normalised."""
    condition = row["first_frame_latent"]
    mask = condition.new_zeros(4, *condition.shape[1:])
    mask[:, 0] = 1
    return torch.cat([mask, condition])
