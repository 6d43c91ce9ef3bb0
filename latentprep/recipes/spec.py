"""What a recipe tells the core. Code that needs torch is named as "module:attribute" and imported when it is used."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from latentprep.columns import Dtype, Shape

if TYPE_CHECKING:
    import torch

Size = tuple[int, int]  # width, height
Config = Mapping[str, Any]  # a checkpoint folder's config.json

# A file of this name in a model's folder marks its weights as random.
STAND_IN_MARK = "RANDOM_WEIGHTS.txt"


class Encoder(Protocol):
    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, "torch.Tensor"]]:
        """Yield each input's position and its output on the CPU, in any order, as soon as it is done.

        An encoder that compiles parts of itself does so through a Fuser, in the attribute `fuse`.
        """


@dataclass(frozen=True)
class CaptionStep:
    """Derives an encoder's input from the caption. None means no input, and gives an empty tensor."""

    name: str
    derive: Callable[[str], str | None]
    warnings: Callable[[str], Iterator[tuple[str, str]]]  # caption -> (reason, detail)
    spans: Callable[[str], list[tuple[int, int]]]  # the parts of a caption that it reads


@dataclass(frozen=True)
class Reference:
    """The model's own inference code, which an encoder is checked against."""

    loader: str  # called like the encoder's, and gives an Encoder
    inputs: str  # called with (long, device)
    in_float32: bool = True  # if it would not fit on a GPU so, it runs in the encoder's own precision


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    column: str
    folders: tuple[str, ...]  # in the checkpoint; the first holds config.json and the weights
    precision: Dtype  # the reference's, used for `precision: auto`
    revision: int  # part of the fingerprint: raise it whenever our code changes the output
    shape: Callable[[Config], Shape]
    loader: str  # called with (checkpoint folder, dtype, device)
    reference: Reference
    reads_pixels: bool = False  # uint8 [T, H, W, 3]; otherwise it reads text
    # Called with (checkpoint folder, dtype, device). Gives a function from an output back to uint8 [T, H, W, 3].
    decoder: str | None = None
    caption_step: CaptionStep | None = None
    bytes_per_token: float = 1.0  # only to estimate a dataset's size
    # Called with (checkpoint folder, captions). Gives how many tokens each takes, before any are cut off.
    token_counter: str | None = None

    def load(self, checkpoint: Path, dtype: "torch.dtype", device: "torch.device") -> Encoder:
        encoder: Encoder = resolve_name(self.loader)(checkpoint, dtype, device)
        return encoder

    def has_input(self, caption: str) -> bool:
        return self.caption_step is None or self.caption_step.derive(caption) is not None


@dataclass(frozen=True)
class Recipe:
    name: str
    checkpoint: str
    encoders: tuple[EncoderSpec, ...]
    layout: tuple[str, ...]  # the shards' columns
    size_presets: Mapping[str, tuple[Size, ...]]  # the first is the default
    frames: tuple[int, ...]
    fps: float
    side_multiple: int
    frame_multiple: int  # a clip has frame_multiple * k + 1 frames
    collator: str
    tiny_checkpoint: str  # called with (folder, seed)

    @property
    def caption_steps(self) -> list[CaptionStep]:
        return [spec.caption_step for spec in self.encoders if spec.caption_step]

    def encoder(self, name: str) -> EncoderSpec:
        return next(spec for spec in self.encoders if spec.name == name)
