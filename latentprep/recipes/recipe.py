"""What a recipe tells the core. Code that needs torch is named as "module:attribute" and imported when it is used."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from latentprep.config.sections import Section
from latentprep.encoders.files import Files
from latentprep.media.windows import Window
from latentprep.schema.columns import Columns, Dtype, Latents
from latentprep.schema.samples import Sample

if TYPE_CHECKING:
    import torch

    from latentprep.config.dataset_file import Dataset
    from latentprep.encoders.checkpoint import Checkpoint
    from latentprep.encoders.running import Running

Size = tuple[int, int]  # width, height
Row = Mapping[str, Any]  # as it is read from parquet
Tensors = Mapping[str, "torch.Tensor"]

# For Reference.inputs.
TRIAL_CLIPS = "latentprep.encoders.trial:trial_clips"
TRIAL_IMAGES = "latentprep.encoders.trial:trial_images"
TRIAL_CAPTIONS = "latentprep.encoders.trial:trial_captions"


class Pixels(NamedTuple):
    """An input that the encoder gets as uint8 [T, H, W, 3]."""

    file_name: str
    file_sha256: str
    window: Window


# By slot: the encoder's name or, where it has several inputs, such as "vae.0" and "vae.1".
Inputs = dict[str, Pixels | str]


def encoder_of(slot: str) -> str:
    return slot.partition(".")[0]


class Encoder(Protocol):
    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yield each input's position and its output on the CPU, or a Rejected, in any order, as soon as it is done.

        An encoder that compiles parts of itself does so through a Fuser, in the attribute `fuse`. One that can
        do with less memory has a method `back_off`, which takes the next step and gives False when none is left.
        """


@dataclass(frozen=True)
class CaptionStep:
    """Derives an encoder's input from the caption. None means no input, and gives an empty tensor."""

    name: str
    derive: Callable[[str], str | None]
    warnings: Callable[[str], Iterator[tuple[str, str]]]  # caption -> (reason, detail)
    reasons: tuple[str, ...]  # all that its warnings can have
    spans: Callable[[str], list[tuple[int, int]]]  # the parts of a caption that it reads


@dataclass(frozen=True)
class Reference:
    """The model's own inference code, which an encoder is checked against."""

    loader: str  # called like the encoder's, and gives an Encoder
    inputs: str  # called with (long, device)
    in_float32: bool = True  # if it would not fit on a GPU so, it runs in the encoder's own precision
    # The largest error that passes, by precision, for a model that magnifies rounding more than most.
    bounds: Mapping[Dtype, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    name: str
    column: str
    files: Files
    revision: int  # part of the fingerprint: raise it whenever our code changes the output
    loader: str  # called with (checkpoint folder, dtype, device)
    # The reference's, used for `precision: auto`. None if there are no weights, and so no use for a GPU.
    precision: Dtype | None = None
    # Whether the model's own code lets cuDNN compute in TF32, as `precision: auto` then does too.
    tf32: bool = False
    # Bytes of GPU memory that the real model needs for an input of the default size, after every way of using less.
    least_memory: int = 0
    reference: Reference | None = None
    reads_pixels: bool = False  # otherwise it reads text
    # Called like the loader. Gives a function from an output back to uint8 [T, H, W, 3].
    decoder: str | None = None
    caption_step: CaptionStep | None = None
    # Called with (checkpoint folder, captions). Gives how many tokens each takes, before any are cut off.
    token_counter: str | None = None

    def load(self, checkpoint: Path, dtype: "torch.dtype", device: "torch.device", tf32: bool = False) -> "Running":
        return self._run(self.loader, checkpoint, dtype, device, tf32)

    def load_reference(
        self, checkpoint: Path, dtype: "torch.dtype", device: "torch.device", tf32: bool = False
    ) -> "Running":
        assert self.reference, "every encoder with weights has one"
        return self._run(self.reference.loader, checkpoint, dtype, device, tf32)

    def _run(
        self, loader: str, checkpoint: Path, dtype: "torch.dtype", device: "torch.device", tf32: bool
    ) -> "Running":
        from latentprep.encoders.running import Running

        return Running(self, partial(resolve_name(loader), checkpoint, dtype, device), device, tf32)


class Planner(Protocol):
    """Inputs -> samples -> the encoders' inputs. It loads no model."""

    @property
    def columns(self) -> Columns: ...

    @property
    def latents(self) -> Latents: ...

    def fit(self, given: Sample) -> list[Sample]:
        """A measured input's samples, each in its bucket. Raises Rejected."""

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        """`derived` has what the caption steps made of its caption, by encoder."""

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        """Of its row, before compression."""

    def derived_bytes(self, sample: Sample) -> int:
        """Of the tensors in its row that are no encoder's output."""


class Rows(Protocol):
    """Features -> rows, and the checks on them. It is made from a version's Columns, and needs no checkpoint."""

    def metadata(self, sample: Sample) -> dict[str, Any]:
        """The columns that follow from the sample alone."""

    def build(self, sample: Sample, features: Tensors) -> dict[str, Any]:
        """`features` are by slot."""

    def check(self, row: Row, tensors: Tensors) -> Iterator[str]:
        """What is wrong with a row that has no nulls. `tensors` are its own, by column."""

    def check_collator(self, rows: Sequence[Row], features: Sequence[Tensors]) -> Iterator[tuple[int, str]]:
        """Collates rows of one bucket. Gives the position of each that comes out unlike its features, and how."""


@dataclass(frozen=True)
class VideoRules:
    """The defaults and limits of a dataset file's `video`."""

    size_presets: Mapping[str, tuple[Size, ...]]  # the first is the default
    frames: tuple[int, ...]
    fps: float
    side_multiple: int
    frame_multiple: int  # a clip has frame_multiple * k + 1 frames


@dataclass(frozen=True)
class ManifestKeys:
    """What a manifest's record may hold, besides a path and a caption."""

    details: tuple[str, ...] = ()  # copied to Sample.details, beside "path" if the record has one
    attachments: str | None = None  # the one of them that lists more files
    needs_path: bool = True


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    checkpoint: str
    encoders: tuple[EncoderSpec, ...]  # the gallery shows what the first is given
    layout: tuple[str, ...]  # the shards' columns
    planner: "Callable[[Dataset, Checkpoint], Planner]"
    rows: str  # called with a version's Columns
    collator: str  # a module with collate(rows, *, seed, epoch, ...) and check_options(...)
    tiny_checkpoint: str  # called with (folder, seed)
    bucket_words: str  # what its buckets' names say
    video: VideoRules | None = None
    options: type[Section] | None = None
    manifest_keys: ManifestKeys = field(default_factory=ManifestKeys)
    importable: tuple[str, ...] = ()  # the columns that can be taken from other people's parquet
    rows_per_shard: int | None = None  # for small rows, since a reader holds a shard's whole footer

    @property
    def caption_steps(self) -> list[CaptionStep]:
        return [spec.caption_step for spec in self.encoders if spec.caption_step]

    def encoder(self, name: str) -> EncoderSpec:
        return next(spec for spec in self.encoders if spec.name == name)

    def pictured(self, slots: Iterable[str]) -> list[str]:
        return [slot for slot in slots if encoder_of(slot) == self.encoders[0].name]
