"""What a source holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import webencodings

from latentprep.schema.samples import Notice, Sample, sample_id

MAX_CAPTION_BYTES = 1_000_000


@dataclass
class Listing:
    """Every input is in `samples` or in `rejections`."""

    samples: list[Sample] = field(default_factory=list)
    rejections: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)  # of the files that the samples name

    def add(self, sample: Sample, stamps: Mapping[str, str]) -> None:
        self.samples.append(sample)
        self.stamps.update(stamps)
        if not sample.caption.strip():
            self.warnings.append(sample.notice("empty_caption", "Its caption is empty, so it trains unconditioned."))

    def reject(self, file_name: str, reason: str, detail: str, caption_index: int = 0) -> None:
        self.rejections.append(Notice(sample_id(file_name, caption_index), file_name, reason, detail))

    def warn(self, file_name: str, reason: str, detail: str) -> None:
        self.warnings.append(Notice("", file_name, reason, detail))


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, or what a byte-order mark says, with \\n for line ends. Raises UnicodeDecodeError."""
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")
