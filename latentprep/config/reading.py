"""The sections of a dataset file that say what to take from a source. Each of several sources may have its own."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, field_validator, model_validator

from latentprep.config.sections import Section, Text, absolute
from latentprep.schema.errors import SettingsError

S = TypeVar("S", bound=Section)
Share = Annotated[float, Field(ge=0, le=1)]
TimeUnit = Literal["seconds", "milliseconds", "microseconds", "frames"]
MAX_REPEATS = 1000
# In manifest.path: a column and, for a whole number, a format such as 06d or d.
PLACEHOLDER = re.compile(r"\{([^{}:]+)(?::(0\d\d?d?|d))?\}")

ONE_IS_A_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str | int | float) else given)
FALSE_IS_OFF = BeforeValidator(lambda given: "off" if given is False else given)
_Texts = Annotated[tuple[Text, ...], ONE_IS_A_LIST]
# A bare number is no size. As text, it gets the recipe's own message, which lists what is.
_Sizes = Annotated[tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...], ONE_IS_A_LIST]
_Words = Annotated[str, Field(max_length=10_000)]


class Video(Section, frozen=True):
    """None stands for the recipe's own value."""

    sizes: _Sizes | None = Field(None, min_length=1)
    frames: Annotated[tuple[StrictInt, ...], ONE_IS_A_LIST] | None = Field(None, min_length=1)
    fps: float | None = Field(None, gt=0, le=240)
    clips: Literal["first", "all"] = "first"


class Image(Section, frozen=True):
    sizes: _Sizes | None = Field(None, min_length=1)


class ColumnNames(Section, frozen=True):
    """None stands for any of the usual names."""

    path: Text | None = None
    caption: Text | None = None
    start: Text | None = None
    end: Text | None = None
    duration: Text | None = None
    window: Text | None = None  # a start and an end in one cell, or a list of such pairs
    ignore: _Texts = ()


class Manifest(Section, frozen=True):
    columns: ColumnNames = ColumnNames()
    allow: _Texts = ()  # places outside the source that its paths may lead to
    ignore: bool = False
    time_unit: TimeUnit | None = None  # of bare numbers, in columns whose names do not say
    root: Text | None = None  # where its paths start, in place of its own folder
    path: Text | None = None  # a template over its columns
    keep: _Texts = ()  # each is a column, or "column as name"

    @property
    def kept(self) -> list[tuple[str, str]]:
        """Each kept column, and its name in the rows."""
        renamed = ((each, re.fullmatch(r"(.+) as (\w+)", each)) for each in self.keep)
        return [(found[1], found[2]) if found else (each, each) for each, found in renamed]

    @field_validator("path")
    @classmethod
    def _is_a_template(cls, path: str) -> str:
        if not PLACEHOLDER.search(path) or re.search("[{}]", PLACEHOLDER.sub("", path)):
            raise ValueError('name columns in braces, as in "{folder}/{id}.mp4", or "{id:06d}.mp4" to pad with zeros')
        return path

    @model_validator(mode="after")
    def _has_one_path(self) -> Self:
        if self.path and self.columns.path:
            raise ValueError("give `path` or `columns.path`, and not both")
        return self


class Captions(Section, frozen=True):
    prefix: _Words = ""
    suffix: _Words = ""
    default: _Words | None = None


class Range(Section, frozen=True):
    min: float | None = Field(None, allow_inf_nan=False)
    max: float | None = Field(None, allow_inf_nan=False)

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


Values = Annotated[tuple[StrictBool | StrictInt | float | str, ...], ONE_IS_A_LIST, Field(min_length=1)]


class Select(Section, frozen=True):
    exclude: _Texts = ()
    where: dict[str, Range | Values] = Field(default_factory=dict)
    limit: StrictInt | None = Field(None, ge=1)
    holdout: Annotated[float, Field(ge=0, lt=1)] | tuple[Text, ...] = 0.0  # a share, or globs

    @field_validator("where", mode="wrap")
    @classmethod
    def _one_message_for_a_condition(cls, given: Any, validate: Any) -> Any:
        for column, condition in given.items() if isinstance(given, dict) else ():
            try:
                validate({column: condition})
            except ValueError:
                forms = "{min: 5}, {max: 9}, both with min up to max, or a list of values such as [en, zh]"
                raise ValueError(f"for the column {column!r}, use {forms}") from None
        return validate(given)

    @field_validator("holdout", mode="wrap")
    @classmethod
    def _one_message_for_a_holdout(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValueError:
            raise ValueError('use a share below 1, such as 0.02, or a list of globs such as ["val/**"]') from None


class Curate(Section, frozen=True):
    cuts: Annotated[Literal["off", "split", "reject"], FALSE_IS_OFF] = "off"
    black: Annotated[Literal["off", "reject"], FALSE_IS_OFF] = "off"
    static: Annotated[Literal["off", "reject"], FALSE_IS_OFF] = "off"
    bars: Annotated[Literal["off", "crop"], FALSE_IS_OFF] = "off"
    cut_threshold: float = Field(0.2, ge=0.05, le=1)
    black_threshold: Share = 0.1
    static_threshold: Share = 0.02

    @property
    def is_on(self) -> bool:
        return {self.cuts, self.black, self.static, self.bars} != {"off"}


class Reading(Section, frozen=True):
    """The keys that both a dataset file and each of its `sources` have."""

    source: str = ""
    manifest: Manifest = Manifest()
    captions: Captions = Captions()
    select: Select = Select()
    curate: Curate = Curate()
    video: Video = Video()
    image: Image = Image()

    def placed(self, base: Path) -> Self:
        """Spells its locations in full. Relative ones start at `base`."""
        allow = tuple(absolute(place, base) for place in self.manifest.allow)
        root = self.manifest.root and absolute(self.manifest.root, base)
        for key in (key for key, places in (("allow", allow), ("root", [root])) if "/" in places):
            raise SettingsError(f"manifest.{key}: each place is listed whole, so name the folders that hold the clips.")
        manifest = self.manifest.model_copy(update={"allow": allow, "root": root})
        return self.model_copy(update={"source": self.source and absolute(self.source, base), "manifest": manifest})


class Part(Reading, frozen=True):
    """One of a dataset's sources. A lone `source` is a part with no name."""

    name: str
    source: Text
    repeats: StrictInt = Field(1, ge=1, le=MAX_REPEATS)

    @field_validator("name", mode="before")
    @classmethod
    def _can_begin_a_file_name(cls, name: Any) -> str:
        if type(name) not in (str, int) or not re.fullmatch(r"\w[\w.-]{0,99}", str(name)):
            raise ValueError("use up to 100 letters, digits, _, . and -, since it begins each file's name")
        return str(name)

    @property
    def prefix(self) -> str:
        return f"{self.name}/" if self.name else ""

    def over(self, shared: Reading) -> Self:
        """Takes from the dataset each key that it does not set. Exclusions add up, and a limit is not handed down."""
        sections = {
            key: _over(getattr(self, key), getattr(shared, key)) for key in Reading.model_fields if key != "source"
        }
        # There are two ways to give the path, and either stands in place of both.
        if self.manifest.columns.path:
            sections["manifest"] = sections["manifest"].model_copy(update={"path": None})
        elif self.manifest.path:
            columns = sections["manifest"].columns.model_copy(update={"path": None})
            sections["manifest"] = sections["manifest"].model_copy(update={"columns": columns})
        own, wider = self.select, shared.select
        select = {"exclude": wider.exclude + own.exclude, "where": wider.where | own.where, "limit": own.limit}
        return self.model_copy(update=sections | {"select": sections["select"].model_copy(update=select)})


class Parts:
    """Finds a file's source by the start of its name."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._by_name = {part.name: part for part in parts}

    def of(self, file_name: str) -> Part:
        return self._by_name.get("") or self._by_name[file_name.partition("/")[0]]


def _over(own: S, shared: S) -> S:
    return shared.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
