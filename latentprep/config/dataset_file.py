"""The dataset file: what to read, how to encode it and where to publish."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from croniter import croniter
from pydantic import ByteSize, Field, ValidationError, ValidationInfo, field_validator, model_validator

from latentprep.config.exports import Export, located
from latentprep.config.reading import Part, Reading, Share
from latentprep.config.runners import Kubernetes, Local, Runner
from latentprep.config.sections import Text, absolute
from latentprep.config.yaml_file import read_yaml
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import SettingsError

MAX_SOURCES = 200
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
Device = Literal["auto", "cpu", "cuda"]
_CHOICES = {
    "checkpoint": "use a hub id, a folder, or a map by encoder such as {base: owner/model, vae: vae.safetensors}",
    "precision": "use auto, float32, float16 or bfloat16, or a map such as {vae: float32}",
    "device": "use auto, cpu or cuda, or a map such as {vae: cuda, qwen: cpu}",
}


class DatasetFile(Reading, frozen=True, serialize_by_alias=True):
    """The keys as they are written. `recipes.dataset.Dataset` adds what depends on the recipe."""

    name: str
    sources: tuple[Part, ...] = Field((), max_length=MAX_SOURCES)
    output: Text
    recipe_name: str = Field(default="", alias="recipe")
    checkpoint: Text | dict[str, Text] | None = None
    precision: Literal["auto"] | Dtype | dict[str, Dtype] = "auto"
    device: Device | dict[str, Device] = "auto"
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
        if not re.fullmatch(NAME_PATTERN, name):
            raise ValueError("use up to 100 letters, digits, _ and -, since it becomes part of the DAG ids")
        return name

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.source and self.sources:
            raise ValueError("give `source` or `sources`, and not both.")
        if not (self.source or self.sources):
            raise ValueError("source: this key is required, or `sources` for several.")
        for name, count in Counter(part.name.casefold() for part in self.sources).items():
            if count > 1:
                raise ValueError(f"sources: {count} are named {name!r}. Give each a name of its own.")
        return self

    @field_validator("sources", mode="before")
    @classmethod
    def _is_a_list_of_maps(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple) or not all(isinstance(each, dict) for each in given):
            raise ValueError("give a list such as [{name: studio, source: clips/studio}]")
        return given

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
    def parts(self) -> tuple[Part, ...]:
        """Its sources, each with all the settings that hold for it."""
        return self.sources or (
            Part.model_construct(name="", **{key: getattr(self, key) for key in Reading.model_fields}),
        )

    def with_only(self, part: Part) -> Self:
        """The file as it would be with this source alone."""
        return self.model_copy(update={key: getattr(part, key) for key in Reading.model_fields} | {"sources": ()})

    @property
    def curates(self) -> bool:
        return any(part.curate.is_on for part in self.parts)

    @property
    def source_in_words(self) -> str:
        return self.source or ", ".join(f"{part.name} from {part.source}" for part in self.sources)

    @property
    def places_read(self) -> list[tuple[str, str]]:
        """Each location that its sources may be read from, after the key that names it."""
        places = []
        for part in self.parts:
            places += [("source", part.source), *(("manifest.allow", place) for place in part.manifest.allow)]
            places += [("manifest.root", part.manifest.root)] if part.manifest.root else []
        return places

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
        sources = tuple(part.over(dataset).placed(base) for part in dataset.sources)
        dataset = dataset.placed(base).model_copy(update={"sources": sources, "output": absolute(dataset.output, base)})
        for key, place in dataset.places_read:
            if key != "manifest.allow" and f"{place}/".startswith(f"{dataset.output}/"):
                raise SettingsError(f"{key} must not be in output. Give the dataset an output of its own.")
        by_name = {name: checkpoint_place(place, base) for name, place in dataset.checkpoint_places.items()}
        checkpoint = by_name if isinstance(dataset.checkpoint, dict) else by_name.get("base")
        taken = [dataset.output, *(place for key, place in dataset.places_read if key != "manifest.allow")]
        dataset = dataset.model_copy(
            update={"checkpoint": checkpoint, "exports": located(dataset.exports, base, taken)}
        )
        if isinstance(dataset.runner, Kubernetes):
            _require_reach(dataset, dataset.runner)
        return dataset


def files_in(folder: Path) -> list[Path]:
    """The dataset files directly in a folder."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))


def _require_reach(dataset: DatasetFile, pods: Kubernetes) -> None:
    if not dataset.output.startswith("s3://"):
        raise SettingsError("output: pods cannot write to a local folder. Give an s3:// address.")
    # With a root of its own, a manifest is read only by scan, which runs in no pod.
    manifests = {("source", part.source) for part in dataset.parts if part.manifest.root}
    checkpoints = (("checkpoint", place) for place in dataset.checkpoint_places.values())
    for key, location in [*(place for place in dataset.places_read if place not in manifests), *checkpoints]:
        if not pods.reaches(location):
            raise SettingsError(f"{key}: pods cannot read {location}. Name the claim that holds it in runner.volumes.")


def describe(problem: Any, *within: str) -> str:
    """Words one of pydantic's errors, without the value that it is about."""
    key = ".".join(str(part) for part in (*within, *problem["loc"]) if isinstance(part, str))
    if problem["loc"][:1] == ("sources",) and problem["loc"][1:]:
        key = key.replace("sources", f"sources[{problem['loc'][1]}]", 1)
    message = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


def checkpoint_place(given: str, base: Path) -> str:
    """A file or folder becomes an absolute path. What looks like owner/model, and is neither, stays a hub id."""
    names_weights = given.lower().endswith((".safetensors", ".sft", ".pth", ".pt", ".bin", ".ckpt", ".gguf"))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", given) and not names_weights and not (base / given).exists():
        return given
    if "://" in given:
        raise SettingsError("checkpoint: give a hub id such as owner/model, or a local folder or file.")
    return absolute(given, base)
