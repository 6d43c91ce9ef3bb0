"""What the steps hand to each other, in the order in which they make it.

Everything goes through the run's folder in the store, so that each step can run on another machine. An artifact is a
handle on some of those files, and reads nothing until it is asked. The files' names are part of the store's format.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, groupby
from typing import Literal, Self, cast

from pydantic import BaseModel, Field

from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.spec import CaptionStep, EncoderSpec
from latentprep.export import Exported
from latentprep.media.windows import Excerpt, Fit, SoundWindow, Window
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.held import FeatureReader
from latentprep.schema.columns import Columns
from latentprep.schema.errors import Missing
from latentprep.schema.progress import Timing
from latentprep.schema.samples import Notice, Sample
from latentprep.sources.kinds import Probe
from latentprep.store.backend import THREADS
from latentprep.store.held import Held
from latentprep.store.index import Stamped
from latentprep.store.records import Record
from latentprep.store.runs import Batches, File, RunFolder, Table
from latentprep.store.shards import Shard
from latentprep.store.version_file import Changes, Provenance
from latentprep.upkeep.summary import ChangedRow


class Request(BaseModel, frozen=True):
    """How a run was asked for."""

    kind: Literal["refresh", "backfill"] = "refresh"
    dry_run: bool = False
    force: bool = False  # go on past max_rejected and max_removed
    unattended: bool = False  # started by a schedule
    asked_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1  # counts the runs that had to start again
    label: str = ""  # the scheduler's own name for the run, which it may use again


class Plan(Record, frozen=True):
    inputs: int
    buckets: dict[str, int]
    expected_bytes: int  # before compression
    to_encode: dict[str, int]
    reused: dict[str, int] = Field(default_factory=dict)  # by encoder: the inputs that are encoded already
    up_to_date: bool  # the parent has these rows already
    excluded: dict[str, int] = Field(default_factory=dict)  # inputs that are not among `inputs`, by rule
    splits: dict[str, int] = Field(default_factory=dict)  # rows
    has_uses: bool = False  # some row is held out, or repeated
    uses_changed: bool = False  # some row of the parent's is the same, but not what is noted beside it
    feature_bytes: int = 0  # of all the features that the rows need, stored or not
    costs: dict[str, int] = Field(default_factory=dict)  # of each encoder's work
    stored_rejections: tuple[str, ...] = ()  # the keys of those that turned samples away
    lasting: bool = True  # False if a file could not be read for a reason that may pass
    changes: Changes | None = None  # since the parent. None if it has these rows already, or there is none to read


class Findings(BaseModel, frozen=True):
    """What an earlier refresh found in the same source, with the same settings."""

    plan: Plan
    warnings: str  # the key of their table


class Settings(Record, frozen=True):
    """Frozen by scan, so that editing the dataset file cannot change a run that has begun."""

    request: Request
    dataset: Dataset
    source_root: str = ""  # the folder that file names are relative to
    source_roots: dict[str, str] = Field(default_factory=dict)  # the same for each of several sources, by name
    scanned_at: datetime
    parent: int | None
    reads_parquet: bool
    checkpoint: Checkpoint
    made_with: Provenance
    columns: Columns
    source_digest: str = ""  # of the listing, in a refresh whose inputs follow from that alone
    unchanged: Findings | None = None  # if it is set, the parent is up to date and the steps have nothing to do
    planned_number: int | None = None  # None in a run that an earlier release began
    follows_damage: bool = False  # the newest version's file cannot be read, so the run publishes even the same rows

    @property
    def next_number(self) -> int:
        """The number of the version that the run would publish."""
        return self.planned_number or (self.parent or 0) + 1


class Artifact:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder


class Scanned(Artifact):
    """The source's inputs, and its files: those that earlier runs have probed, and batches of the rest."""

    def __init__(self, folder: RunFolder) -> None:
        self.samples = Table(folder, "scan/samples", Sample)
        self.rejections = Table(folder, "scan/rejections", Notice)
        self.warnings = Table(folder, "scan/warnings", Notice)
        self.excluded = Table(folder, "scan/excluded", Notice)
        self.known = Table(folder, "probe/known", Probe)
        self.to_probe = Batches(folder, "probe", Stamped)

    def exclusions(self) -> Iterator[Notice]:
        with suppress(Missing):  # the table is written only if there are any
            yield from self.excluded


class Probed(Artifact):
    def found(self, batch: int) -> Table[Probe]:
        return Table(self.folder, f"probe/{batch}.found", Probe)


@dataclass(frozen=True, slots=True)
class DerivedText:
    id: str
    text: str


class Derived(Artifact):
    """What the caption steps made. A sample that gives an encoder no input has no text."""

    def texts(self, step: CaptionStep) -> Table[DerivedText]:
        return Table(self.folder, f"{step.name}/texts", DerivedText)

    def warnings(self, step: CaptionStep) -> Table[Notice]:
        return Table(self.folder, f"{step.name}/warnings", Notice)


@dataclass(frozen=True, slots=True)
class Work:
    """One input for an encoder, as a row of a table: a text, or a window of a file's frames or sound."""

    feature: str  # of the first output
    text: str = ""
    file_name: str = ""
    file_sha256: str = ""
    start: float = 0.0
    width: int = 0
    height: int = 0
    num_frames: int = 0
    fps: float = 0.0
    fit: str = ""
    crop: str = ""
    length: int = 0
    rate: int = 0
    channels: int = 0
    counted: bool = True  # False if no sample needs it

    @classmethod
    def of(cls, feature: str, given: Excerpt | str) -> Self:
        if isinstance(given, str):
            return cls(feature, given)
        return cls(feature, "", given.file_name, given.file_sha256, **given.window._asdict())

    @property
    def window(self) -> Window | SoundWindow:
        if self.rate:
            return SoundWindow(self.start, self.length, self.rate, self.channels)
        return Window(self.start, self.num_frames, self.fps, self.width, self.height, cast(Fit, self.fit), self.crop)

    def cost(self) -> int:
        """Counts pixels, samples of sound, or characters with an allowance for the prompt round them."""
        return self.width * self.height * self.num_frames or self.length or len(self.text) + 100


class Planned(Artifact):
    """The samples with the names of their features, and the work that each encoder has to do."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.summary = File(folder, "plan", Plan)
        self.samples = Table(folder, "plan/samples", Sample)
        self.rejections = Table(folder, "plan/rejections", Notice)
        self.warnings = Table(folder, "plan/warnings", Notice)
        self.changes = Table(folder, "plan/changes", ChangedRow)  # if the summary has changes

    def work(self, spec: EncoderSpec) -> Batches[Work]:
        return Batches(self.folder, f"encode_{spec.name}", Work)

    def warning_tables(self, steps: Sequence[CaptionStep]) -> list[Table[Notice]]:
        return [Scanned(self.folder).warnings, *map(Derived(self.folder).warnings, steps), self.warnings]

    def all_warnings(self, steps: Sequence[CaptionStep]) -> list[Notice]:
        """Gives each of the run's warnings once, although a backfill finds again some of those that it inherits."""
        return list(dict.fromkeys(chain(*self.warning_tables(steps))))


class BatchResult(Record, frozen=True):
    count: int = 0
    cost: int = 0  # of all that was given to the encoder
    # Features whose file was no longer the planned one. They are neither cached nor remembered as bad.
    changed: tuple[str, ...] = ()
    timing: Timing = Timing()


class BatchProgress(Record, frozen=True):
    """How far a batch is that has begun."""

    found: int  # inputs that another run had encoded when the first try began
    count: int = 0  # those that have been encoded since, in all tries
    cost: int = 0  # of what the latest try has encoded, in so many seconds
    seconds: float = 0


class Encoded(Artifact):
    """How each batch of encoding went. The features themselves are outside the run's folder."""

    def result(self, spec: EncoderSpec, batch: int) -> File[BatchResult]:
        return File(self.folder, f"encode_{spec.name}/{batch}.done", BatchResult)

    def progress(self, spec: EncoderSpec, batch: int) -> File[BatchProgress]:
        return File(self.folder, f"encode_{spec.name}/{batch}.progress", BatchProgress)

    def finished_and_begun(self, spec: EncoderSpec) -> tuple[list[int], list[int]]:
        """Gives the batches that have a result, the latest last, and those that have only their progress."""
        entries = sorted(self.folder.store.list(self.folder.key(f"encode_{spec.name}/")), key=lambda e: e.modified)
        names = [entry.key.rpartition("/")[2].partition(".") for entry in entries]
        finished = [int(batch) for batch, _, ending in names if ending == "done.json"]
        begun = {int(batch) for batch, _, ending in names if ending == "progress.json"}
        return finished, sorted(begun.difference(finished))

    def finished(self, spec: EncoderSpec, planned: Planned) -> list[BatchResult]:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(filter(None, pool.map(lambda batch: self.result(spec, batch).find(), planned.work(spec))))


class EncoderTotals(Record, frozen=True):
    """Each encoder's results, added up so that a report need not read a file for each batch."""

    by_encoder: dict[str, BatchResult]

    @classmethod
    def of(cls, results: dict[str, list[BatchResult]]) -> Self:
        totals = {
            name: BatchResult(count=sum(one.count for one in each), timing=Timing.total(one.timing for one in each))
            for name, each in results.items()
        }
        return cls(by_encoder=totals)


class Layout(Record, frozen=True):
    changed: bool
    kept: tuple[Shard, ...] = ()
    # As in the plan, for what the encoders have found since.
    stored_rejections: tuple[str, ...] = ()
    lasting: bool = True


class LaidOut(Artifact):
    """The version's rows: those in the parent's shards that are kept, and batches of shards to write."""

    def __init__(self, folder: RunFolder) -> None:
        super().__init__(folder)
        self.summary = File(folder, "layout", Layout)
        self.rejections = Table(folder, "layout/rejections", Notice)
        self.encoded = File(folder, "layout/encoded", EncoderTotals)
        self.kept = Table(folder, "layout/kept", Sample)
        self.to_write = Batches(folder, "assemble", Sample)

    def held(self, batch: int) -> Table[Held]:
        """The batch's features that have no file, and the rows to read them from."""
        return Table(self.folder, f"assemble/{batch}.held", Held)

    def features(self, batch: int) -> FeatureReader:
        try:
            held = self.held(batch).read()
        except Missing:  # the batch has none
            held = []
        return FeatureReader(self.folder.store, {each.feature: each for each in held})

    def shards(self, batch: int) -> list[list[Sample]]:
        return [list(rows) for _, rows in groupby(self.to_write.read(batch), key=lambda sample: sample.shard)]


class Written(Record, frozen=True):
    shards: tuple[Shard, ...]


class Assembled(Artifact):
    def written(self, batch: int) -> File[Written]:
        return File(self.folder, f"assemble/{batch}.done", Written)

    def with_rows(self, batch: int, laid_out: LaidOut) -> list[tuple[Shard, list[Sample]]]:
        return list(zip(self.written(batch).read().shards, laid_out.shards(batch), strict=True))


class Receipt(Record, frozen=True):
    """The shards that passed a check: each one's key, and its stamp before it was read."""

    stamps: dict[str, str]


class Checked(Artifact):
    CHECKS = ("validate_schema", "check_collator")

    def receipt(self, check: str, batch: int) -> File[Receipt]:
        return File(self.folder, f"{check}/{batch}.passed", Receipt)

    def collated(self, batch: int) -> File[Receipt]:
        """The shards that validate_schema has put through the collator, and found nothing wrong with."""
        return File(self.folder, f"validate_schema/{batch}.collated", Receipt)

    def count_passed(self, check: str) -> int:
        return sum(entry.key.endswith(".passed.json") for entry in self.folder.store.list(self.folder.key(f"{check}/")))


class Outcome(Record, frozen=True):
    state: Literal["published", "unchanged", "superseded"]
    version: int


class Published(Artifact):
    def __init__(self, folder: RunFolder) -> None:
        self.outcome = File(folder, "outcome", Outcome)


class ExportsDone(Record, frozen=True):
    exports: tuple[Exported, ...]  # those that succeeded


class Exports(Artifact):
    def __init__(self, folder: RunFolder) -> None:
        self.done = File(folder, "exports", ExportsDone)
