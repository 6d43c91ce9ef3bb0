"""What a recipe is: a choice of encoders, the rules that turn inputs into samples, and the format of its rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

from latentprep.config.dataset_file import DatasetFile
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.spec import CaptionStep, EncoderSpec, Output
from latentprep.media.windows import Excerpt
from latentprep.schema.columns import Columns, VideoUsed
from latentprep.schema.samples import ManifestKeys, Sample

# A sample's inputs by slot. A slot is an encoder's name, or "vae.0", "vae.1" and so on if it has several inputs.
Inputs = dict[str, Excerpt | str]


class Planner(Protocol):
    """Applies a recipe to one dataset file and checkpoint. It loads no model."""

    columns: Columns
    video: VideoUsed | None
    image_sizes: tuple[str, ...]  # of stills. Empty if they get the video's, or the checkpoint's own

    def fit(self, given: Sample) -> list[Sample]:
        """Cuts a measured input into samples, each in its bucket. Raises Rejected."""

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        """What each encoder is given for a sample. `derived` has what the caption steps made, by encoder."""

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        """Estimates the size of the sample's row, before compression, with the features of these inputs alone."""

    def derived_bytes(self, sample: Sample) -> int:
        """The size of the tensors in the sample's row that are no encoder's output."""


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """A subclass stands for a kind of model, such as VideoRecipe, and an instance for a model family."""

    name: str
    checkpoint: str  # the default, as a hub id
    encoders: tuple[EncoderSpec, ...]  # the gallery shows what the first is given
    tiny_checkpoint: str  # called with (folder, seed)

    rows: ClassVar[str]  # called with (a version's Columns, encoders), and gives a Rows
    collator: ClassVar[str]  # a module with collate(rows, outputs, *, seed, epoch, ...) and check_options(...)
    importer: ClassVar[str | None] = None  # reads other people's parquet
    manifest_keys: ClassVar[ManifestKeys] = ManifestKeys()
    rows_per_shard: ClassVar[int | None] = None  # for small rows, since a reader holds a shard's whole footer
    whole_numbers: ClassVar[tuple[str, ...]] = ()  # the encoders whose outputs no storage_dtype rounds
    bucket_words: ClassVar[str]  # what its buckets' names say
    file_noun: ClassVar[str]

    @property
    @abstractmethod
    def layout(self) -> tuple[str, ...]:
        """The columns of its rows, in order."""

    @abstractmethod
    def problems(self, file: DatasetFile) -> Iterator[str]:
        """Says what is wrong with a dataset file's `video`, `image` and `options`."""

    @abstractmethod
    def planner(self, file: DatasetFile, checkpoint: Checkpoint) -> Planner: ...

    @abstractmethod
    def starter_settings(self) -> str:
        """The lines that `latentprep init` writes for this recipe."""

    @property
    def importable(self) -> tuple[str, ...]:
        """The columns that can be taken from other people's parquet."""
        return ()

    @property
    def outputs(self) -> list[Output]:
        return [output for spec in self.encoders for output in spec.outputs]

    @property
    def caption_steps(self) -> list[CaptionStep]:
        return [spec.caption_step for spec in self.encoders if spec.caption_step]

    @property
    def replaceable(self) -> list[str]:
        """The encoders that `checkpoint` may name a place for. Of those that share their weights, it is the first."""
        first = {spec.files.folders[0]: spec.name for spec in reversed(self.encoders)}
        return [spec.name for spec in self.encoders if spec.files.folders[0] and spec.name in first.values()]

    def encoder(self, name: str) -> EncoderSpec:
        return next(spec for spec in self.encoders if spec.name == name)

    def pictured(self, slots: Iterable[str]) -> list[str]:
        """Picks the slots whose input has a thumbnail."""
        return [slot for slot in slots if ":" not in slot and slot.partition(".")[0] == self.encoders[0].name]

    def empty_caption(self, fingerprints: Mapping[str, str]) -> dict[str, str]:
        """The features of the empty caption, by column, for the encoders that have these fingerprints."""
        used = [spec.empty_caption(fingerprints[spec.name]) for spec in self.encoders if spec.name in fingerprints]
        return {column: feature for features in used for column, feature in features.items()}
