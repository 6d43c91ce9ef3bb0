"""A line of the source, and what each of the five tasks needs of it."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field, StrictStr, ValidationError, field_validator
from pydantic_core import from_json

from latentprep.config.sections import Section
from latentprep.media.windows import Size
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import ManifestKeys, Sample

MANIFEST_KEYS = ManifestKeys(
    details=("task", "cond_images", "size", "reasoning", "system_prompt", "bot_task"),
    attachments="cond_images",
    needs_path=False,
)
_UNIRL_NAMES = {"think_recaption": "think", "vanilla": "image"}


class Options(Section, frozen=True):
    template: Literal["instruct", "pretrain"] | None = Field(
        None, description="instruct or pretrain; the checkpoint's own by default"
    )
    system_prompt: StrictStr = Field("", description="for lines that have none: a text, or a preset such as en_unified")
    drop_think: bool | None = Field(None, description="true leaves <think>...</think> out of the reasoning")


class Line(BaseModel, frozen=True):
    task: Literal["t2t", "i2t", "t2i", "t2ti", "it2i"]
    path: str | None = None  # the target image
    size: Size | None = None  # of a target that has no image
    cond_images: list[str] = []
    reasoning: StrictStr | None = None
    system_prompt: StrictStr | None = None
    bot_task: Literal["auto", "image", "think", "recaption", "img_ratio"] | None = None

    @field_validator("size", mode="plain")
    @classmethod
    def _width_by_height(cls, given: Any) -> Size:
        if not (sides := re.fullmatch(r"([1-9]\d{0,5}) ?[xX] ?([1-9]\d{0,5})", str(given))):
            raise ValueError('write width x height, such as "1280x720"')
        return int(sides[1]), int(sides[2])

    @field_validator("task", "bot_task", mode="before")
    @classmethod
    def _plainly_spelt(cls, given: Any) -> Any:
        name = str(given).strip().lower()
        return _UNIRL_NAMES.get(name, name)

    @property
    def draws(self) -> bool:
        return bool(self.path or self.size)


def line_of(sample: Sample) -> Line:
    """An image with a caption and nothing else is t2i. Raises Rejected."""
    given: dict[str, Any] = from_json(sample.details) if sample.details else {"path": sample.file_name}
    if "task" not in given and "path" in given and not given.get("cond_images"):
        given["task"] = "t2i"
    try:
        line = Line.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        advice = "give t2t, i2t, t2i, t2ti or it2i" if first["type"] == "missing" else first["msg"]
        raise Rejected("bad_task", f"{first['loc'][0]}: {advice.removeprefix('Value error, ')}.") from None
    if problem := _unsuitable(line):
        raise Rejected("bad_task", problem)
    return line


def _unsuitable(line: Line) -> str | None:
    task, sees = line.task, line.task in ("i2t", "it2i")
    if line.path and line.size:
        return "It has both an image and a size. Remove the size, which the image decides."
    if line.draws and task in ("t2t", "i2t"):
        return f"{task} makes text, so it has no target image or size. Images to look at go in cond_images of i2t."
    if sees != bool(line.cond_images):
        return f"{task} needs cond_images." if sees else f"{task} takes no cond_images. Use i2t or it2i."
    if not line.draws and task in ("t2i", "it2i"):
        return f"{task} needs a target: an image, or a size."
    if task == "t2i" and line.reasoning:
        return "t2i has no reasoning. Use t2ti."
    if task == "t2ti" and line.draws != (line.reasoning is not None):
        return "t2ti needs both reasoning and a target for its image stage, or neither for its text stage."
    if task == "t2ti" and not line.draws and line.bot_task not in (None, "think", "recaption"):
        return "The text stage of t2ti has the bot_task think or recaption."
    return None
