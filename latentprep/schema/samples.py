"""The two things that an input can become: a sample, or a notice of why it is not one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NotRequired

from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

NO_FILE = "text"  # the media type of a sample that is named after its manifest
TRAIN, VALIDATION = "train", "validation"
IMPORTED = "imported"  # the fingerprint of tensors that were taken from other people's parquet
# Raise it whenever a file may be measured, treated or rejected otherwise. Every file is then looked at again, once.
# It is in no feature's name, so only the files whose treatments have changed are encoded again.
PROBE_REVISION = 4


@dataclass(frozen=True)
class ManifestKeys:
    """What a manifest's record may hold for a recipe, besides a path and a caption."""

    details: tuple[str, ...] = ()  # copied to Sample.details, beside "path" if the record has one
    attachments: str | None = None  # the one of them that lists more files
    needs_path: bool = True


class Attachment(TypedDict):
    """A file that a sample reads besides its own. probe fills in all but the name."""

    name: str
    sha256: str
    width: int
    height: int
    treatments: NotRequired[str | None]  # as Sample.file_treatments


@dataclass(frozen=True, slots=True)
class Sample:
    """One clip with one caption. Each step fills in more fields. Two samples are equal if their rows would be."""

    id: str
    file_name: str
    caption: str

    # The part of the file that the caption is for, in seconds. An end of 0 is the file's own.
    span_start: float = 0.0
    span_end: float = 0.0
    # Until the file has been probed: the manifest's own account of that part, if it takes the file's rate to read it.
    counted_span: str = field(default="", compare=False)

    # The source file as a player shows it, kept so that a bucket can be chosen again without the file.
    file_sha256: str = field(default="", compare=False)
    file_width: int = field(default=0, compare=False)
    file_height: int = field(default=0, compare=False)
    file_duration: float = field(default=0.0, compare=False)
    file_fps: float = field(default=0.0, compare=False)
    file_treatments: str = field(default="", compare=False)  # see media/treatments.py
    file_has_sound: bool = field(default=False, compare=False)  # whether it has an audio track
    probe_revision: int = field(default=0, compare=False)  # of the release that measured the file

    # For a recipe with manifest keys of its own: their values as JSON, the files among them, and where they stood.
    details: str = ""
    attachments: list[Attachment] = field(default_factory=list, compare=False)
    line: str = field(default="", compare=False)

    # The manifest's other columns that the row keeps, as JSON.
    kept: str = ""
    # How much of the caption came from the dataset file, so that a backfill can put other words round it.
    prefix_length: int = field(default=0, compare=False)
    suffix_length: int = field(default=0, compare=False)
    # How training uses the row. None of this is in it.
    folder_split: str = field(default="", compare=False)  # if the source's own folders say
    split: str = field(default=TRAIN, compare=False)
    repeats: int = field(default=1, compare=False)

    # The pixels that are encoded.
    crop: str = ""  # as Window.crop
    media_type: str = "video"
    start: float = 0.0
    width: int = 0
    height: int = 0
    num_frames: int = 0
    fps: float = 0.0
    group: str = ""  # the bucket, where the size alone does not decide it

    # Slot -> "<fingerprint>/<input key>". An encoder that has no input for this sample is left out.
    features: dict[str, str] = field(default_factory=dict)

    shard: str = field(default="", compare=False)
    row: int = field(default=0, compare=False)

    @property
    def bucket(self) -> str:
        # No colon or comma: FastVideo gives both a meaning in paths.
        return self.group or f"{self.width}x{self.height}x{self.num_frames}"

    @property
    def own_caption(self) -> str:
        """The caption as the source gave it."""
        return self.caption[self.prefix_length : len(self.caption) - self.suffix_length]

    @property
    def imported(self) -> bool:
        """Whether it came with features that someone else made. It then has its size already, and no file."""
        return any(name.startswith(IMPORTED) for name in self.features.values())

    def notice(self, reason: str, detail: str) -> "Notice":
        return Notice(self.id, self.file_name, reason, f"{detail} ({self.line})" if self.line else detail)


@dataclass(frozen=True, slots=True, order=True)
class Notice:
    """A rejection or a warning. `reason` is a short fixed word; `detail` says what was found and what to do."""

    id: str
    file_name: str
    reason: str
    detail: str

    def __str__(self) -> str:
        return f"{self.file_name}: {self.detail}"


def sample_id(file_name: str, caption_index: int = 0, start: float = 0.0) -> str:
    return f"{file_name}@{round(start * 1000)}#{caption_index}"


def input_of(each: Sample | Notice) -> tuple[str, int]:
    """The file name and caption index, which all windows of one input share."""
    return each.file_name, int(each.id.rpartition("#")[2])


def encoder_of(slot: str) -> str:
    """A slot is an encoder's name, then ".N" if the encoder has several inputs, and ":column" for a further output."""
    return slot.partition(":")[0].partition(".")[0]


def repeated_ids(ids: Iterable[str]) -> list[str]:
    return [id_repeated(name, count) for name, count in Counter(ids).items() if count > 1]


def id_repeated(name: str, count: int) -> str:
    return f"the id {name!r} is used {count} times."
