"""What a version's file holds, in a store and in a pulled folder. versions.py reads and writes it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from pydantic import BaseModel, Field

from latentprep.schema.columns import Columns, Dtype, Latents, Scaling, VideoUsed
from latentprep.schema.samples import Sample
from latentprep.store.records import Record
from latentprep.store.shards import Shard

# In a pulled folder. The marker is a PulledVersion, and says that pull may replace the folder.
MARKER = "latentprep-version.json"
EMPTY_CAPTION = "empty-caption.safetensors"
USES = "latentprep-uses"
FOOTERS = "latentprep-footers"  # parquet, under a name that FastVideo passes over
REJECTIONS, WARNINGS = "latentprep-rejections", "latentprep-warnings"  # the same


class EncoderUsed(BaseModel, frozen=True):
    column: str  # of its first output
    fingerprint: str
    precision: Dtype | None  # None where the tensors were imported, or the encoder has no weights


class Provenance(BaseModel, frozen=True):
    """How a version's tensors were made."""

    checkpoint: str
    checkpoint_commit: str | None  # for a hub id
    stand_in: bool  # random weights: fit for trials, not for training
    encoders: dict[str, EncoderUsed]
    decoder_revision: int
    video: VideoUsed | None
    image_sizes: tuple[str, ...] = ()
    options: dict[str, Any] = {}
    composed: dict[str, str] = {}  # the dataset file's captions, select, curate and sources, in words
    latents: Latents | None  # None where they were imported: a file does not say
    other_latents: dict[str, Latents] = {}  # by column, for further outputs that a trainer normalises

    @property
    def scaling(self) -> Scaling | None:
        return Scaling(main=self.latents, others=self.other_latents) if self.latents else None

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: used.fingerprint for name, used in self.encoders.items()}


class Examples(BaseModel, frozen=True):
    count: int = 0
    first: tuple[str, ...] = ()


class Changes(BaseModel, frozen=True):
    """How a version's rows differ from its parent's."""

    added: Examples
    removed: Examples
    changed: Examples


class CaptionLengths(BaseModel, frozen=True):
    """In characters."""

    median: int
    longest: int
    rows_from: dict[int, int]  # rows by the length at which their class begins


class SearchTables(BaseModel, frozen=True):
    """The keys of the tables that store/search.py reads."""

    names: str
    words: str
    filters: dict[str, dict[str, int]]  # rows by the kind of filter, and then by its value


class Summary(BaseModel, frozen=True):
    """What a version's page shows, worked out once so that the page reads no table of samples."""

    captions: CaptionLengths
    rows_with_input: dict[str, int]  # by encoder
    changes: Changes | None = None  # None if there is no parent, or its table was damaged
    # The pages can make these two again, so a version is whole without them. Early versions of format 2 have neither.
    changed_rows: str | None = None  # the key of a table of all the changes
    search: SearchTables | None = None

    @property
    def keys(self) -> list[str | None]:
        return [self.changed_rows, *([self.search.names, self.search.words] if self.search else [])]


class Version(Record, frozen=True):
    number: int
    parent: int | None
    commit: str  # the id of the run that published it
    kind: Literal["refresh", "backfill", "rollback"]
    restores: int | None = None  # in a rollback, the version whose rows it has
    dataset: str
    source: str
    scanned_at: datetime
    published_at: datetime
    made_with: Provenance
    columns: Columns
    inputs: int
    rows: int
    # Keys of tables, since these grow with the dataset.
    samples: str
    rejections: str
    warnings: str
    shards: tuple[Shard, ...]
    footers: str | None = None  # a table of the shards' parquet footers. Without it, a reader fetches each one
    empty_caption: str | None = None  # safetensors, by column. None where the text encoder was never run
    uses: str | None = None  # a table of each row's split and repeats. None if all are in train, once
    splits: dict[str, int] = Field(default_factory=dict)  # rows, if there is such a table
    excluded: dict[str, int] = Field(default_factory=dict)  # inputs that are not among `inputs`, by rule
    summary: Summary | None = None  # None in format 1
    shards_as_published: tuple[Shard, ...] = ()  # only if mending has replaced one. A loader's saved state names these

    @property
    def bytes(self) -> int:
        return sum(shard.bytes for shard in self.shards)

    @property
    def keys(self) -> set[str]:
        """The keys of all the files that this version names."""
        tables = (self.samples, self.rejections, self.warnings, self.footers, self.empty_caption, self.uses)
        for_pages = self.summary.keys if self.summary else []
        return {*filter(None, [*tables, *for_pages]), *(shard.key for shard in self.shards)}

    @property
    def has_named_sources(self) -> bool:
        """Whether it was made from `sources`. A lone `source` is a path or an address, which begins with no name."""
        return re.match(r"[^/:]+ from ", self.source) is not None

    @property
    def buckets(self) -> dict[str, int]:
        """Rows by bucket, the largest first."""
        rows: Counter[str] = Counter()
        for shard in self.shards:
            rows[shard.bucket] += shard.rows
        return dict(rows.most_common())

    @property
    def how(self) -> str:
        return f"rollback to {self.restores}" if self.kind == "rollback" else self.kind

    def settings(self) -> dict[str, str]:
        """Describes how the version was made, for people to read."""
        made, video = self.made_with, self.made_with.video
        words = {
            "source": self.source,
            "recipe": self.columns.recipe,
            "checkpoint": " at ".join(filter(None, [made.checkpoint, made.checkpoint_commit])),
            "storage_dtype": self.columns.dtype,
        }
        if video and made.latents:
            words["video"] = f"{', '.join(video.sizes)}; frames {list(video.frames)}; {video.fps:g} fps"
            words["clips"] = video.clips
        if made.image_sizes:
            words["image"] = ", ".join(made.image_sizes)
        if made.latents:
            words["latents"] = str(made.latents)
        words |= {column: str(latents) for column, latents in made.other_latents.items()}
        words |= {f"options.{name}": str(value) for name, value in made.options.items()} | made.composed
        return words | {name: " ".join(filter(None, [e.fingerprint, e.precision])) for name, e in made.encoders.items()}

    def rows_by_shard(self, samples: Iterable[Sample]) -> Iterator[tuple[Shard, list[Sample]]]:
        remaining = iter(samples)
        return ((shard, list(islice(remaining, shard.rows))) for shard in self.shards)


class PulledVersion(Version, frozen=True):
    """The marker in a pulled folder."""

    files: tuple[Shard, ...] = ()  # for each shard, the file that has its live rows. Format 1 has the shards themselves

    @property
    def shards_and_files(self) -> list[tuple[Shard, Shard]]:
        return list(zip(self.shards, self.files or self.shards, strict=True))
