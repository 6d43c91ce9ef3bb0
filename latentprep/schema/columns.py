"""A shard's columns, and the shapes that a checkpoint allows in those that hold tensors."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

if TYPE_CHECKING:
    import pyarrow as pa

Dtype = Literal["float32", "float16", "bfloat16"]
ITEM_SIZE: dict[Dtype, int] = {"float32": 4, "float16": 2, "bfloat16": 2}

# The plain columns of a row, unless its version names others.
METADATA_TYPES = {
    "id": "string",
    "file_name": "string",
    "caption": "string",
    "media_type": "string",
    "width": "int64",
    "height": "int64",
    "num_frames": "int64",
    "duration_sec": "float64",
    "fps": "float64",
}


def arrow_schema(layout: Iterable[str], types: Mapping[str, str] = METADATA_TYPES) -> "pa.Schema":
    """The schema of rows with these columns. A tensor X is three columns: X_bytes, X_shape and X_dtype."""
    import pyarrow as pa

    fields = []
    for name in layout:
        if name in types:
            item = pa.type_for_alias(types[name].removesuffix("[]"))
            fields.append((name, pa.list_(item) if types[name].endswith("[]") else item))
        else:
            fields += [
                (f"{name}_bytes", pa.binary()),
                (f"{name}_shape", pa.list_(pa.int64())),
                (f"{name}_dtype", pa.string()),
            ]
    return pa.schema(fields)


def tensor_names(column_names: Iterable[str]) -> list[str]:
    return [name.removesuffix("_bytes") for name in column_names if name.endswith("_bytes")]


class LatentShape(BaseModel, frozen=True):
    """[channels, frames, height, width] from a causal VAE, which compresses by `time` and `space`."""

    kind: Literal["latent"] = "latent"
    channels: int
    time: int
    space: int

    def of(self, width: int, height: int, num_frames: int) -> list[int]:
        return [self.channels, (num_frames - 1) // self.time + 1, height // self.space, width // self.space]

    def pixels_of(self, shape: list[int]) -> dict[str, int]:
        _, frames, height, width = shape
        return {"width": width * self.space, "height": height * self.space, "num_frames": (frames - 1) * self.time + 1}

    def mismatch(self, shape: list[int], row: Mapping[str, Any]) -> str | None:
        width, height, num_frames = row["width"], row["height"], row["num_frames"]
        expected = self.of(width, height, num_frames)
        if shape != expected or width % self.space or height % self.space or (num_frames - 1) % self.time:
            return f"has shape {shape}, but the row says {width}x{height}x{num_frames}; the VAE makes {expected}"
        return None


class TokenShape(BaseModel, frozen=True):
    """[tokens, width] without padding. A token that has several axes, such as one for each layer, gives them all."""

    kind: Literal["tokens"] = "tokens"
    width: int | tuple[int, ...]
    max_tokens: int

    @property
    def token(self) -> tuple[int, ...]:
        return (self.width,) if isinstance(self.width, int) else self.width

    def mismatch(self, shape: list[int], row: Mapping[str, Any]) -> str | None:
        if tuple(shape[1:]) != self.token or shape[0] > self.max_tokens:
            token = ", ".join(map(str, self.token))
            return f"has shape {shape}, but the checkpoint makes [at most {self.max_tokens}, {token}]"
        return None


class FixedShape(BaseModel, frozen=True):
    """The same sizes in every row, but for an axis of size None, which may have any length."""

    kind: Literal["fixed"] = "fixed"
    sizes: tuple[int | None, ...]

    def mismatch(self, shape: list[int], row: Mapping[str, Any]) -> str | None:
        fits = len(shape) == len(self.sizes) and all(
            due in (None, size) for due, size in zip(self.sizes, shape, strict=True)
        )
        return None if fits else f"has shape {shape}, but the checkpoint makes {list(self.sizes)}"


class SoundShape(BaseModel, frozen=True):
    """[channels, steps, bins] for the sound of a row's time: a step for each `hop` samples at `rate`, and one more."""

    kind: Literal["sound"] = "sound"
    channels: int
    bins: int
    rate: int
    hop: int

    def of(self, num_frames: int, fps: float) -> list[int]:
        return [self.channels, round(num_frames / fps * self.rate) // self.hop + 1, self.bins]

    def mismatch(self, shape: list[int], row: Mapping[str, Any]) -> str | None:
        expected = self.of(row["num_frames"], row["fps"]) if row["fps"] > 0 else None
        return None if shape == expected else f"has shape {shape}, but {row['duration_sec']:g} s give {expected}"


Shape = Annotated[LatentShape | TokenShape | FixedShape | SoundShape, Field(discriminator="kind")]


class Latents(BaseModel, frozen=True):
    """What a trainer must know about the stored latents. It takes (latent - shift - mean) / std * scaling_factor."""

    posterior: Literal["mean", "sample", "mean and log-variance"]
    scaled: bool
    scaling_factor: float
    shift: float | None = None
    # For a model that standardises its latents: a value for each place along `axes` of a row's tensor, in C order.
    axes: tuple[int, ...] | None = None  # None for the channels alone
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    @property
    def factor_for_batches(self) -> float:
        """A collator that draws from the posterior also scales what it draws."""
        return 1.0 if self.scaled or self.posterior == "mean and log-variance" else self.scaling_factor

    def once_normalised(self) -> "Latents":
        """The rule that leaves latents as they are, so that a trainer which still applies one does no harm."""
        mean, std = ((value,) * len(self.mean) if self.mean else None for value in (0.0, 1.0))
        return self.model_copy(update={"scaled": True, "scaling_factor": 1.0, "shift": None, "mean": mean, "std": std})

    def __str__(self) -> str:
        if self.mean:
            return f"the posterior's {self.posterior}, unscaled: subtract latents_mean, and divide by latents_std"
        shifted = f"subtract {self.shift:g}, and " if self.shift else ""
        scaled = "scaled by" if self.scaled else f"unscaled: {shifted}multiply by"
        return f"the posterior's {self.posterior}, {scaled} {self.scaling_factor:g}"


class Scaling(BaseModel, frozen=True):
    """The rules for all of a row's latents."""

    main: Latents
    others: dict[str, Latents]  # by column


class VideoUsed(BaseModel, frozen=True):
    """A dataset file's `video`, with its recipe's defaults filled in."""

    sizes: tuple[str, ...]
    frames: tuple[int, ...]
    fps: float
    clips: str = "first"


class Columns(BaseModel, frozen=True):
    """All that is needed to check a shard without its checkpoint. Every shard carries it in its footer."""

    recipe: str
    layout: tuple[str, ...]
    dtype: Dtype
    shapes: dict[str, Shape]
    imported: tuple[str, ...] = ()  # columns taken from other people's parquet
    types: dict[str, str] = METADATA_TYPES  # of the columns that are not tensors. "int64[]" is a list
    constants: dict[str, int | float | str] = {}  # what else the recipe must know of the checkpoint
    kept: tuple[str, ...] = ()  # the manifest's own columns, which may have nulls
    scaling: Scaling | None = None  # so that a shard which is found without its version can be normalised

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The first release did not write these keys, and its shards must come out the same to be mended."""
        return {key: value for key, value in serialise(self).items() if key not in ("scaling", "kept") or value}

    def keeping(self, types: Mapping[str, str]) -> "Columns":
        """Adds a manifest's columns, which are given with their types."""
        return self.model_copy(
            update={"layout": (*self.layout, *types), "types": {**self.types, **types}, "kept": (*types,)}
        )

    @property
    def kept_types(self) -> dict[str, str]:
        return {name: self.types[name] for name in self.kept}

    def kept_values(self, kept: str) -> dict[str, Any]:
        """Turns a sample's `kept` into a row's values."""
        values = json.loads(kept) if kept else {}
        return {name: _as_type(values.get(name), self.types[name]) for name in self.kept}

    def with_scaling(self, scaling: Scaling | None, before: "Columns | None") -> "Columns":
        """A dataset whose shards have all but this goes on without it, since adding it would rewrite them all."""
        return self if self == before else self.model_copy(update={"scaling": scaling})

    def stored_dtype(self, column: str, dtype: str) -> str:
        """An imported tensor is never widened, so that it stays the same byte for byte."""
        return dtype if column in self.imported and dtype in ("float16", "bfloat16") else self.dtype


def _as_type(value: Any, kind: str) -> Any:
    """The type was chosen to hold every value of its column, apart from words such as "n/a", which become null."""
    if value is None or kind == "string":
        return None if value is None else str(value)
    if kind == "bool":
        return {"true": True, "false": False}.get(str(value).lower())
    if isinstance(value, str) and not any(map(str.isdigit, value)):
        return None
    return int(value) if kind == "int64" else float(str(value).replace(",", "."))
