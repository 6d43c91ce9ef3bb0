"""The two things that an input can become: a sample, or a notice of why it is not one."""

from dataclasses import dataclass, field
from typing import Any

from latentprep.media.timing import Window


@dataclass(frozen=True, slots=True)
class Sample:
    """One clip with one caption. Each step fills in more fields. Two samples are equal if their rows would be."""

    id: str
    file_name: str
    caption: str

    # The part of the file that the caption is for, in seconds. An end of 0 is the file's own.
    span_start: float = 0.0
    span_end: float = 0.0

    # The source file as a player shows it, kept so that a bucket can be chosen again without the file.
    file_sha256: str = field(default="", compare=False)
    file_width: int = field(default=0, compare=False)
    file_height: int = field(default=0, compare=False)
    file_duration: float = field(default=0.0, compare=False)
    file_fps: float = field(default=0.0, compare=False)

    # The pixels that are encoded.
    media_type: str = "video"
    start: float = 0.0
    width: int = 0
    height: int = 0
    num_frames: int = 0
    fps: float = 0.0

    # Encoder name -> "<fingerprint>/<input key>". An encoder that has no input for this sample is left out.
    features: dict[str, str] = field(default_factory=dict)

    shard: str = field(default="", compare=False)
    row: int = field(default=0, compare=False)

    @property
    def bucket(self) -> str:
        # No colon or comma: FastVideo gives both a meaning in paths.
        return f"{self.width}x{self.height}x{self.num_frames}"

    @property
    def window(self) -> Window:
        return Window(self.start, self.num_frames, self.fps, self.width, self.height)

    def metadata(self) -> dict[str, Any]:
        """The row's columns that are not tensors."""
        return {
            "id": self.id,
            "file_name": self.file_name,
            "caption": self.caption,
            "media_type": self.media_type,
            "width": self.width,
            "height": self.height,
            "num_frames": self.num_frames,
            "duration_sec": self.num_frames / self.fps if self.fps else 0.0,
            "fps": self.fps,
        }

    def notice(self, reason: str, detail: str) -> "Notice":
        return Notice(self.id, self.file_name, reason, detail)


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
