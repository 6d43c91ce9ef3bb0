"""The two things that an input can become: a sample, or a notice of why it is not one."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Sample:
    """One clip with one caption. Each step fills in more fields. Two samples are equal if their rows would be."""

    id: str
    file_name: str
    caption: str

    # The source file as a player shows it, kept so that a bucket can be chosen again without the file.
    file_sha256: str = field(default="", compare=False)
    file_width: int = field(default=0, compare=False)
    file_height: int = field(default=0, compare=False)
    file_duration: float = field(default=0.0, compare=False)
    file_fps: float = field(default=0.0, compare=False)

    # The pixels that are encoded.
    media_type: str = "video"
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


def sample_id(file_name: str, caption_index: int = 0, start_ms: int = 0) -> str:
    return f"{file_name}@{start_ms}#{caption_index}"
