"""What a source holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import webencodings

from latentprep.config.reading import Reading
from latentprep.schema.samples import Notice, Sample, sample_id
from latentprep.sources.other_columns import OtherColumns
from latentprep.store.index import Stamped
from latentprep.store.scratch import Spool

MAX_CAPTION_BYTES = 1_000_000


@dataclass
class Notices:
    rejections: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    def reject(self, file_name: str, reason: str, detail: str, caption_index: int = 0) -> None:
        self.rejections.append(Notice(sample_id(file_name, caption_index), file_name, reason, detail))

    def warn(self, file_name: str, reason: str, detail: str) -> None:
        self.warnings.append(Notice("", file_name, reason, detail))


@dataclass
class Listing(Notices):
    """Every input is in `samples`, `rejections` or `excluded`."""

    samples: Spool[Sample] = field(default_factory=lambda: Spool(Sample))
    files: Spool[Stamped] = field(default_factory=lambda: Spool(Stamped))  # that the samples name, with repeats
    excluded: Spool[Notice] = field(default_factory=lambda: Spool(Notice))  # the reason is the rule, as it is reported
    has_excluded_files: bool = False  # whether `where` has left out a file that exists
    columns: OtherColumns = field(default_factory=lambda: OtherColumns(Reading()))
    kept: dict[str, str] = field(default_factory=dict)  # the types of the columns that rows keep
    unused_split: str = ""  # a folder such as validation/, whose name has not been acted on
    lasting: bool = True  # False if it may come out otherwise while no file's stamp changes
    is_guessed: bool = False  # from a file that has no manifest's usual layout and columns
    has_bare_texts: bool = False  # from JSON in which no key says that they are captions

    def add(self, sample: Sample, stamps: Mapping[str, str]) -> None:
        self.samples.append(sample)
        for name, stamp in stamps.items():
            self.files.append(Stamped(name, stamp))
        if not sample.caption.strip():
            self.warnings.append(sample.notice("empty_caption", "Its caption is empty, so it trains unconditioned."))


@dataclass
class ImportedRows(Notices):
    """What one file of other people's parquet holds."""

    samples: list[Sample] = field(default_factory=list)


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, or what a byte-order mark says, with \\n for line ends. Raises UnicodeDecodeError."""
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")
