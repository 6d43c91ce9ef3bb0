"""What an encoder tells the rest of latentprep: what it reads, what it gives, and where its code is.

Code that needs PyTorch is named as "module:attribute" and imported when it is used, so that a DAG parses quickly.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from latentprep.encoders.files import Config, Files
from latentprep.media import DECODER_REVISION
from latentprep.media.treatments import of_sound
from latentprep.media.windows import Excerpt, SoundWindow
from latentprep.schema.columns import Dtype, Latents, Shape
from latentprep.schema.hashing import digest
from latentprep.schema.samples import IMPORTED

if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Running

# The encoders of the first release are known in fingerprints by a short name. Each keeps it for as long as the digest
# in `EncoderSpec.identity` is the one here, so that their stored features stay valid.
_FIRST_RELEASE = {
    "e8b3f94e93554265907b4b330a732d7d": "vae",  # HunyuanVideo 1.5's
    "fdabb886cf14a624680e61af960b1890": "vae",  # Wan's
    "d668090f90f46d4a0c0018f9aa2337fc": "vae",  # HunyuanImage-3's
    "f1313ad4c66e5be7491d37d915787cde": "qwen",
    "93867346119fe077740cdea6067463cb": "byt5",
    "d2a6e4a6d1668e7e520a2a19eaabf967": "umt5",
    "1ebeeab5fbe54704dd6e87c6ac39f16b": "siglip",
    "0b0117fe45d4bfd171115442f9e64e03": "vit",
    "6839f57f4785a9ca90ecf1e162afeebd": "tokens",
}


@dataclass(frozen=True)
class CaptionStep:
    """Derives an encoder's input from the caption. None means that there is no input, and gives an empty tensor."""

    name: str
    derive: Callable[[str], str | None]
    warnings: Callable[[str], Iterator[tuple[str, str]]]  # caption -> (reason, detail)
    reasons: tuple[str, ...]  # all that its warnings can have
    spans: Callable[[str], list[tuple[int, int]]]  # the parts of a caption that it reads


@dataclass(frozen=True)
class TextInput:
    """The encoder is given a string: the caption, or what a caption step derives from it."""

    caption_step: CaptionStep | None = None
    # Called with (checkpoint folder, captions, **parameters). Gives how many tokens each takes, before any are cut off.
    token_counter: str | None = None
    # Only to estimate a dataset's size. The second counts the tokens that are stored besides the caption's own.
    bytes_per_token: float = 1.0
    template_tokens: int = 0


@dataclass(frozen=True)
class FramesInput:
    """The encoder is given RGB frames of the bucket's size, as uint8 [T, H, W, 3]."""

    first_only: bool = False
    frozen: bool = False  # every frame is the first, for an encoder that needs only that and the clip's length


@dataclass(frozen=True)
class SoundInput:
    """The encoder is given the sound of the window's time, as float32 [channels, samples]."""

    rate: int
    channels: Literal[1, 2]


@dataclass(frozen=True)
class Output:
    """One tensor that an encoder gives. Rows, checks and collators work from this, and not from the column's name."""

    column: str
    role: Literal["latent", "text", "condition"]
    # Both are functions of the encoder's config. `shape` is None if the format rearranges the tensor for its rows.
    shape: Callable[[Config], Shape] | None = None
    normalisation: Callable[[Config], Latents] | None = None
    # A blanked output becomes zeros when its row's caption is dropped, or what the empty caption gives.
    dropout: Literal["keep", "blank"] = "keep"
    # Text that is stored without padding is padded or cropped in a batch, and gets a mask under this key.
    # An output with no mask is stacked as it is.
    mask: str | None = None
    token_axes: int = 1  # of an output with a mask: 2 if each token has, say, a vector for each layer


@dataclass(frozen=True)
class Reference:
    """The model's own inference code, which an encoder is checked against."""

    loader: str  # called with (checkpoint folder, dtype, device), and gives an Encoder
    inputs: str  # called with (long, device)
    in_float32: bool = True  # if it would not fit on a GPU so, it runs in the encoder's own precision
    # The largest error that passes, by precision, for a model that magnifies rounding more than most.
    bounds: Mapping[Dtype, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    name: str  # within a recipe: in task ids, reports and the dataset file
    # These three are in the fingerprint. Encoders that read the same weights in different ways must differ in them.
    network: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    revision: int = 1  # raise it whenever our code changes the output

    reads: TextInput | FramesInput | SoundInput
    outputs: tuple[Output, ...]
    files: Files
    buffers: tuple[str, ...] = ()  # small tensors among the weights, which its outputs read as keys of the config
    single_file: str | None = None  # a Layout, if its weights can come as one file
    loader: str  # called with (checkpoint folder, dtype, device, **parameters), and gives an Encoder
    reference: Reference | None = None
    # Called like the reference's loader. Gives a function from the first output back to uint8 [T, H, W, 3].
    decoder: str | None = None

    # The dtype of the model's own code, for `precision: auto`. None keeps the encoder on the CPU, with no self-check.
    precision: Dtype | None = None
    # Whether the model's own code lets cuDNN compute in TF32, as `precision: auto` then does too.
    tf32: bool = False
    # Bytes of GPU memory that the real model needs for an input of the default size, after every way of using less.
    least_memory: int = 0
    # The cores that it asks for: enough to decode inputs as fast as an H100 would encode them, and at least these.
    cores: int = 4

    @property
    def identity(self) -> str:
        """Says in a fingerprint which encoder read the weights, how, and which output has the input's own key."""
        exact = digest(self.network, dict(self.parameters), self.outputs[0].column)
        return _FIRST_RELEASE.get(exact, exact)

    @property
    def reads_files(self) -> bool:
        return not isinstance(self.reads, TextInput)

    @property
    def caption_step(self) -> CaptionStep | None:
        return self.reads.caption_step if isinstance(self.reads, TextInput) else None

    def slots(self, slot: str) -> dict[str, Output]:
        """Where a sample keeps the outputs for one input: the first in the input's own slot, and the rest beside it."""
        first, *others = self.outputs
        return {slot: first} | {f"{slot}:{output.column}": output for output in others}

    def features(self, first: str) -> list[str]:
        """The names of all the features that one input gives, in the order of the outputs, from that of the first."""
        fingerprint, _, key = first.partition("/")
        return [first, *(f"{fingerprint}/{digest(key, output.column)}" for output in self.outputs[1:])]

    def tensors(self, result: Any) -> list["torch.Tensor"]:
        """What the encoder gave for one input, in the order of the outputs."""
        return [result[output.column] for output in self.outputs] if isinstance(result, Mapping) else [result]

    def empty_caption(self, fingerprint: str) -> dict[str, str]:
        """The features of "", by column. Inference conditions on them for guidance, so versions keep them.

        Nothing says which weights made an imported column, so it has none.
        """
        columns = [output.column for output in self.outputs]
        is_blanked = any(output.dropout == "blank" for output in self.outputs)
        if self.reads_files or self.caption_step or not is_blanked or fingerprint == IMPORTED:
            return {}
        return dict(zip(columns, self.features(feature_of(fingerprint, "")), strict=True))

    def load(self, checkpoint: Path, dtype: "torch.dtype", device: "torch.device", tf32: bool = False) -> "Running":
        return self._run(partial(resolve_name(self.loader), checkpoint, dtype, device, **self.parameters), device, tf32)

    def load_reference(
        self, checkpoint: Path, dtype: "torch.dtype", device: "torch.device", tf32: bool = False
    ) -> "Running":
        assert self.reference, "every encoder with weights has one"
        return self._run(partial(resolve_name(self.reference.loader), checkpoint, dtype, device), device, tf32)

    def _run(self, load: Callable[[], Any], device: "torch.device", tf32: bool) -> "Running":
        from latentprep.encoders.running import Running

        return Running(self.name, self.least_memory, load, device, tf32)


def feature_of(fingerprint: str, given: Excerpt | str) -> str:
    """Names the first output for an input. The key covers content and no file name, so moving a file costs nothing."""
    if isinstance(given, str):
        return f"{fingerprint}/{digest('text', given)}"
    if isinstance(given.window, SoundWindow):
        start, *rest = given.window
        parts: list[object] = ["sound", DECODER_REVISION, given.file_sha256, start or 0, rest]
        treatments = of_sound(given.treatments)
    else:
        start, frames, fps, width, height, fit, crop = given.window
        timing = (start or 0, frames, fps if frames > 1 else None)
        parts = ["clip", DECODER_REVISION, given.file_sha256, timing, width, height, fit]
        parts += [{"crop": crop}] if crop else []
        treatments = given.treatments
    if treatments:  # a plain file keeps the key that it has always had
        parts.append(treatments)
    return f"{fingerprint}/{digest(*parts)}"
