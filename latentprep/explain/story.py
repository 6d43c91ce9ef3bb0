"""What `latentprep explain` answers. The fields are what --json prints: add to them, but never rename one."""

import json
from typing import Any, Literal, Self

from pydantic import BaseModel

from latentprep.schema.samples import Notice, Sample

RowState = Literal["published", "new", "changed", "removed"]


class Media(BaseModel, frozen=True):
    """A file as a player shows it. A still has no duration and no rate."""

    width: int
    height: int
    duration: float
    fps: float
    has_sound: bool


class Row(BaseModel, frozen=True):
    id: str
    state: RowState  # how today's source and settings compare with the version
    caption: str
    bucket: str
    start: float
    seconds: float  # 0 for a still
    crop: str
    split: str
    repeats: int
    line: str  # of the manifest, for a recipe whose lines have keys of their own
    kept: dict[str, Any]
    shard: str | None = None  # the file that has the published row, and its number there
    row: int | None = None
    changed: list[str] = []  # the columns and encoders that differ from the published row
    published_caption: str | None = None  # if it is another
    to_encode: list[str] = []  # the encoders that the next run needs for it

    @classmethod
    def of(cls, sample: Sample, state: RowState, published: Sample | None, **more: Any) -> Self:
        return cls(
            id=sample.id,
            state=state,
            caption=sample.caption,
            bucket=sample.bucket,
            start=sample.start,
            seconds=sample.num_frames / sample.fps if sample.num_frames > 1 and sample.fps else 0,
            crop=sample.crop,
            split=sample.split,
            repeats=sample.repeats,
            line=sample.line,
            kept=json.loads(sample.kept or "{}"),
            shard=published and published.shard,
            row=published and published.row,
            published_caption=published.caption if published and published.caption != sample.caption else None,
            **more,
        )


class Story(BaseModel):
    dataset: str
    file_name: str
    state: Literal["published", "pending", "rejected", "excluded", "removed", "ignored"] = "ignored"
    version: int | None = None  # the one that the rows are compared with, or the last that had them
    location: str | None = None  # None if the source was not read, or no longer has the file
    media: Media | None = None
    captions: list[str] = []  # of its inputs, even those that give no row
    rows: list[Row] = []
    rejected: list[Notice] = []
    excluded: list[Notice] = []
    warnings: list[Notice] = []
    note: str | None = None  # why it is ignored, or why the source was not read

    def concluded(self) -> Self:
        """Sums its rows and notices up in `state`."""
        states = {row.state for row in self.rows}
        if states - {"removed"}:
            self.state = "published" if states == {"published"} else "pending"
        elif self.rejected or self.excluded:
            self.state = "rejected" if self.rejected else "excluded"
        elif states:
            self.state = "removed"
        return self


def files_of(sample: Sample) -> list[str]:
    return [sample.file_name, *(each["name"] for each in sample.attachments)]
