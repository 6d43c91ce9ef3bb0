"""The dataset file: what to read, how to encode it and where to publish."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from croniter import croniter
from pydantic import BeforeValidator, ByteSize, Field, StrictInt, ValidationError, ValidationInfo, field_validator

from latentprep.config.exports import Export, located
from latentprep.config.runners import Kubernetes, Local, Runner
from latentprep.config.sections import Section, Text, absolute
from latentprep.config.yaml_file import read_yaml
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import SettingsError

Share = Annotated[float, Field(ge=0, le=1)]
Device = Literal["auto", "cpu", "cuda"]
_ONE_IS_A_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given)
# A bare number is no size. As text, it gets the recipe's own message, which lists what is.
_Sizes = Annotated[tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...], _ONE_IS_A_LIST]
_CHOICES = {
    "checkpoint": "use a hub id, a folder, or a map by encoder such as {base: owner/model, vae: vae.safetensors}",
    "precision": "use auto, float32, float16 or bfloat16, or a map such as {vae: float32}",
    "device": "use auto, cpu or cuda, or a map such as {vae: cuda, qwen: cpu}",
}


class Video(Section, frozen=True):
    """None stands for the recipe's own value."""

    sizes: _Sizes | None = Field(None, min_length=1)
    frames: Annotated[tuple[StrictInt, ...], _ONE_IS_A_LIST] | None = Field(None, min_length=1)
    fps: float | None = Field(None, gt=0, le=240)
    clips: Literal["first", "all"] = "first"


class Image(Section, frozen=True):
    sizes: _Sizes | None = Field(None, min_length=1)


TimeUnit = Literal["seconds", "milliseconds", "microseconds", "frames"]


class ColumnNames(Section, frozen=True):
    """None stands for any of the usual names."""

    path: Text | None = None
    caption: Text | None = None
    start: Text | None = None
    end: Text | None = None
    duration: Text | None = None
    window: Text | None = None  # a start and an end in one cell, or a list of such pairs
    ignore: Annotated[tuple[Text, ...], _ONE_IS_A_LIST] = ()


class Manifest(Section, frozen=True):
    columns: ColumnNames = ColumnNames()
    allow: Annotated[tuple[Text, ...], _ONE_IS_A_LIST] = ()  # places outside the source that its paths may lead to
    ignore: bool = False
    time_unit: TimeUnit | None = None  # of bare numbers, in columns whose names do not say


class DatasetFile(Section, frozen=True, serialize_by_alias=True):
    """The keys as they are written. `recipes.dataset.Dataset` adds what depends on the recipe."""

    name: str
    source: Text
    output: Text
    manifest: Manifest = Manifest()
    recipe_name: str = Field(default="", alias="recipe")
    checkpoint: Text | dict[str, Text] | None = None
    precision: Literal["auto"] | Dtype | dict[str, Dtype] = "auto"
    device: Device | dict[str, Device] = "auto"
    video: Video = Video()
    image: Image = Image()
    options: dict[str, Any] = Field(default_factory=dict)
    decode_timeout: float = Field(300, gt=0, le=86_400)
    storage_dtype: Literal["float32", "bfloat16"] = "float32"
    shard_size: ByteSize = Field(ByteSize(512_000_000), gt=0)
    max_rejected: Share = 0.05
    max_removed: Share = 0.5
    schedule: str | None = None
    aws_conn_id: Text | None = None
    hub_conn_id: Text | None = None
    runner: Runner = Local()
    exports: tuple[Export, ...] = ()

    @field_validator("name")
    @classmethod
    def _fits_a_dag_id(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", name):
            raise ValueError("use up to 100 letters, digits, _ and -, since it becomes part of the DAG ids")
        return name

    @field_validator("checkpoint", "precision", "device", mode="wrap")
    @classmethod
    def _one_message_for_a_union(cls, given: Any, validate: Any, about: ValidationInfo) -> Any:
        try:
            return validate(given)
        except ValidationError:
            raise ValueError(_CHOICES[str(about.field_name)]) from None

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, schedule: str) -> str:
        if not croniter.is_valid(schedule):
            raise ValueError(f'{schedule!r} is not a cron expression such as "0 3 * * *" or "@daily"')
        return schedule

    @property
    def checkpoint_places(self) -> dict[str, str]:
        """`checkpoint` as a map, in which a lone hub id or folder is the base."""
        return {"base": self.checkpoint} if isinstance(self.checkpoint, str) else self.checkpoint or {}

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads and checks a dataset file. Relative paths in it start at its folder."""
        try:
            return cls.parse(read_yaml(path), path.absolute().parent)
        except SettingsError as error:
            raise SettingsError(f"{path}: {error}") from None

    @classmethod
    def parse(cls, settings: Any, base: Path) -> Self:
        try:
            dataset = cls.model_validate(settings)
        except ValidationError as error:
            # Not chained, and without pydantic's own text: that repeats values, and a stray one may be a secret.
            raise SettingsError("\n".join(describe(problem) for problem in error.errors())) from None
        places = {"source": absolute(dataset.source, base), "output": absolute(dataset.output, base)}
        if f"{places['source']}/".startswith(f"{places['output']}/"):
            raise SettingsError("source must not be in output. Give the dataset an output of its own.")
        allow = tuple(absolute(place, base) for place in dataset.manifest.allow)
        if "/" in allow:
            raise SettingsError("manifest.allow: each place is listed whole, so name the folders that hold the clips.")
        manifest = dataset.manifest.model_copy(update={"allow": allow})
        by_name = {name: _checkpoint(place, base) for name, place in dataset.checkpoint_places.items()}
        checkpoint = by_name if isinstance(dataset.checkpoint, dict) else by_name.get("base")
        dataset = dataset.model_copy(update=places | {"manifest": manifest, "checkpoint": checkpoint})
        dataset = dataset.model_copy(update={"exports": located(dataset.exports, base, places.values())})
        if isinstance(dataset.runner, Kubernetes):
            _require_reach(dataset, dataset.runner)
        return dataset


def files_in(folder: Path) -> list[Path]:
    """The dataset files directly in a folder."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))


def _require_reach(dataset: DatasetFile, pods: Kubernetes) -> None:
    if not dataset.output.startswith("s3://"):
        raise SettingsError("output: pods cannot write to a local folder. Give an s3:// address.")
    allowed = (("manifest.allow", place) for place in dataset.manifest.allow)
    checkpoints = (("checkpoint", place) for place in dataset.checkpoint_places.values())
    for key, location in [("source", dataset.source), *checkpoints, *allowed]:
        if not pods.reaches(location):
            raise SettingsError(f"{key}: pods cannot read {location}. Name the claim that holds it in runner.volumes.")


def describe(problem: Any, *within: str) -> str:
    """Words one of pydantic's errors, without the value that it is about."""
    key = ".".join(str(part) for part in (*within, *problem["loc"]) if isinstance(part, str))
    message = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def _checkpoint(given: str, base: Path) -> str:
    """A file or folder becomes an absolute path. What looks like owner/model, and is neither, stays a hub id."""
    names_weights = given.lower().endswith((".safetensors", ".sft", ".pth", ".pt", ".bin", ".ckpt", ".gguf"))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", given) and not names_weights and not (base / given).exists():
        return given
    if "://" in given:
        raise SettingsError("checkpoint: give a hub id such as owner/model, or a local folder or file.")
    return absolute(given, base)
