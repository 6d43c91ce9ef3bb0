"""A run that has begun, as an executor holds it. It performs a step by supplying what the step's signature asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Self, get_args, get_origin, get_type_hints

from latentprep.encoders.spec import CaptionStep, EncoderSpec
from latentprep.formats import Rows
from latentprep.pipeline.artifacts import Artifact, Probed, Scanned, Settings
from latentprep.pipeline.feeding import Feeder
from latentprep.pipeline.inputs import Intake, Parent
from latentprep.pipeline.model import Model
from latentprep.pipeline.step import Batch, Mapped, Reporter, RunId, Step
from latentprep.recipes import rows_of
from latentprep.recipes.recipe import Planner
from latentprep.schema import stopping
from latentprep.schema.errors import StartAgain
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.sources.archives import Archives
from latentprep.sources.composition import DatasetFiles
from latentprep.sources.files import SourceFiles
from latentprep.sources.kinds import Clips, Parquet, PublishedSamples, Source
from latentprep.sources.listing import ImportedRows
from latentprep.store import holders
from latentprep.store.backend import Backend
from latentprep.store.features import Features
from latentprep.store.inventory import Inventory
from latentprep.store.leases import RunLease, TaskLease
from latentprep.store.locations import Opener
from latentprep.store.records import Record
from latentprep.store.runs import File, RunFolder

MAX_ATTEMPTS = 8


class _Abandoned(Record, frozen=True):
    reason: str


class Run:
    def __init__(self, run_id: str, store: Backend, settings: Settings, opener: Opener, progress: Progress) -> None:
        self.id, self.store, self.settings, self.progress, self._opener = run_id, store, settings, progress, opener
        self.dataset, self.parent = settings.dataset, Parent(settings, store, progress)
        self.lease = _lease_of(run_id, settings, store)
        self.folder, self.writable_folder = RunFolder(store, run_id), RunFolder(store, run_id, writable=True)
        self._abandoned = File(self.writable_folder, "abandoned", _Abandoned)

    @classmethod
    def open(cls, output: str, run_id: str, opener: Opener, progress: Progress) -> Self:
        store = opener(output)
        return cls(run_id, store, File(RunFolder(store, run_id), "settings", Settings).read(), opener, progress)

    def perform(self, step: Step, batches: Sequence[int] | None = None) -> Any:
        """Calls a step. A mapped one is called for each of `batches`, or for all, and loads its model only once."""
        stopping.check()
        if (self.settings.unchanged and not step.if_unchanged) or not step.applies_to(self.dataset):
            return None
        if step.mapped:
            sizes = self.batch_sizes(step.mapped)
            if not (batches := range(len(sizes)) if batches is None else batches):
                return None  # before its arguments are made, since some of them import torch
            if total := sum(sizes[batch] for batch in batches):
                self.progress.expect(step.name, total)
        wanted = get_type_hints(step.function, include_extras=True)
        wanted.pop("return", None)
        with ExitStack() as held:
            arguments = {name: self._supply(kind, step, held) for name, kind in wanted.items() if kind is not Batch}
            if batches is None:
                return step.function(**arguments)
            for batch in batches:
                step.function(batch=batch, **arguments)
        return None

    def batch_sizes(self, mapped: Mapped) -> tuple[int, ...]:
        return () if self.settings.unchanged else mapped.batches(self.folder).sizes()

    def _supply(self, kind: Any, step: Step, held: ExitStack) -> Any:
        if get_origin(kind) is Annotated:
            return get_args(kind)[0](self.writable_folder)
        if isinstance(kind, type) and issubclass(kind, Artifact):
            return kind(self.folder)
        subject: Any = step.subject
        settings, store, reporter = self.settings, self.store, Reporter(step.name, self.progress)
        suppliers: dict[Any, Callable[[], Any]] = {
            RunId: lambda: self.id,
            Settings: lambda: settings,
            Reporter: lambda: reporter,
            EncoderSpec: lambda: subject,
            CaptionStep: lambda: subject,
            Backend: lambda: store,
            Opener: lambda: self._opener,
            RunLease: lambda: self.lease,
            Inventory: self.inventory,
            Progress: lambda: self.progress,
            Parent: lambda: self.parent,
            Source: lambda: self.source,
            Intake: lambda: Intake(self.source, Scanned(self.folder), Probed(self.folder)),
            Planner: lambda: self.planner,
            Rows: lambda: rows_of(settings.columns),
            Model: lambda: held.enter_context(closing(Model(settings, subject, store, reporter))),
            Feeder: lambda: Feeder(settings, subject, store, self.source.files, reporter, self.id),
        }
        assert kind in suppliers, f"{step.name} asks for {kind}, which is neither an Artifact nor listed here"
        return suppliers[kind]()

    def inventory(self) -> Inventory:
        """Each call gives a new one, since the features change from step to step."""
        fingerprints = self.settings.made_with.fingerprints.values()
        return Inventory(self.store, fingerprints, self.dataset.decode_timeout, self.parent.held)

    @cached_property
    def planner(self) -> Planner:
        return self.dataset.recipe.planner(self.dataset, self.settings.checkpoint)

    @cached_property
    def source(self) -> Source:
        settings, dataset = self.settings, self.dataset
        roots, archives = settings.source_roots or {"": settings.source_root or dataset.source}, Archives(self.store)
        files = DatasetFiles(
            {
                part.name: SourceFiles(roots[part.name], part.manifest.allow, dataset.output, self._opener, archives)
                for part in dataset.parts
            }
        )
        if not settings.reads_parquet:
            return (PublishedSamples if settings.request.kind == "backfill" else Clips)(files, dataset, self.store)
        assert settings.made_with.video
        decisive = digest(settings.columns.model_dump(exclude={"dtype"}), settings.made_with.video.fps)
        return Parquet(files, self._import, decisive, self.inventory(), settings.request.dry_run)

    def _import(self, path: Path, name: str) -> ImportedRows:
        """Reads one file of other people's parquet, and stores its tensors unless the run is dry."""
        importer, columns, made_with = self.dataset.recipe.importer, self.settings.columns, self.settings.made_with
        assert importer, "scan has found parquet only if the recipe can import it"
        assert made_with.video
        encoders = {used.column: name for name, used in made_with.encoders.items() if used.column in columns.imported}
        keep = (lambda *_: None) if self.settings.request.dry_run else Features(self.store).write
        rows: ImportedRows = resolve_name(importer)(columns, encoders, made_with.video.fps, keep).read(path, name)
        return rows

    @contextmanager
    def lease_released_on_error(self) -> Iterator[None]:
        """Keeps clean-ups away. After a step that succeeds, the lease stays for the next."""
        try:
            self.lease.hold()
            yield
        except BaseException:
            self.lease.release()
            raise

    def finish(self) -> None:
        """Call this when the last step has succeeded."""
        self.lease.release_with_the_silent(self.settings.request.asked_at)

    def abandon(self, reason: StartAgain) -> None:
        """Tells the run's other processes that it must start again."""
        self.progress.tell(f"{reason} The run will start again.")
        self._abandoned.write(_Abandoned(reason=str(reason)))

    def abandoned(self) -> str | None:
        found = self._abandoned.find()
        return found.reason if found else None


def _lease_of(run_id: str, settings: Settings, store: Backend) -> RunLease:
    kind, label = settings.request.kind, settings.request.label
    if label:
        return TaskLease(store, run_id, holders.of_dag_run(f"{settings.dataset.name}_{kind}", label))
    return RunLease(store, run_id, f"a {kind} of {settings.dataset.name}")
