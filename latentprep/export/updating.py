"""`latentprep export`: compares a destination with the files that a version should give, and writes the difference."""

import errno
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import BinaryIO, NamedTuple

from latentprep.config.exports import TrainerName, is_within
from latentprep.config.sections import absolute
from latentprep.export import LAYOUTS, Exported
from latentprep.export.destination import OWN_FOLDER, Destination, Written, not_ours, opened
from latentprep.export.holdings import Found, Holdings, State
from latentprep.export.index import Index
from latentprep.export.trainer import File, Group, Item, Row, Trainer
from latentprep.recipes.trainers import pairing_problem
from latentprep.schema import stopping
from latentprep.schema.errors import DataError, NoSpace, PassingFault, SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend
from latentprep.store.locations import Opener
from latentprep.store.parallel import ahead
from latentprep.store.temporary import DISK_FULL
from latentprep.store.versions import Versions
from latentprep.training.batches import RowReader
from latentprep.training.catalog import open_catalog
from latentprep.training.dataset import with_tensors

_WORKERS = 4
_ROWS_AT_ONCE = 16  # for each worker, on disk. They share a page of the ledger
_WRONG_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)


def export(
    store: Backend, location: str, to: TrainerName, number: int | None, opener: Opener, progress: Progress
) -> Exported:
    version, location = Versions(store).get(number), _checked(location, store)
    if problem := pairing_problem(to, version.columns.recipe):
        raise SettingsError(problem)
    trainer: Trainer = resolve_name(LAYOUTS[to])(version, location, partial(Versions(store).samples, version))
    reader = RowReader(open_catalog(store, version.number), store)
    with _faults_named(location), opened(opener(location), opener(f"{location}/{OWN_FOLDER}")) as destination:
        return _Update(to, trainer, reader, destination, progress).run()


def _checked(location: str, store: Backend) -> str:
    """Gives the destination as an absolute path or an address."""
    if not location:  # such as a variable that is not set
        raise SettingsError("The export's destination is empty. Give a folder, or `.` for this one.")
    location = absolute(location)
    if location != location.encode(errors="replace").decode():
        raise SettingsError(f"{location} is not UTF-8, so no trainer's config could name it. Export to another folder.")
    if is_within(location, store.url):
        raise SettingsError(f"{location} is in the dataset's output. Export to a folder outside it.")
    return location


class _Task(NamedTuple):
    """The files of a group that must be written, each with what is in its place."""

    items: Sequence[Item]
    files: list[tuple[File, Found]]


@dataclass
class _Some:
    """Counts keys, and keeps the first for a message."""

    first: str = ""
    count: int = 0

    def add(self, keys: Iterable[str]) -> "_Some":
        for key in keys:
            self.first, self.count = self.first or key, self.count + 1
        return self

    def __str__(self) -> str:
        return self.first + f" and {self.count - 1:,} more" * (self.count > 1)


class _Update:
    def __init__(
        self, to: TrainerName, trainer: Trainer, reader: RowReader, destination: Destination, progress: Progress
    ) -> None:
        self._to, self._trainer, self._reader, self._destination = to, trainer, reader, destination
        self._progress, self._step = progress, f"export to {to}"
        self._marker = destination.claim(trainer.version.dataset, to)
        self._holdings = Holdings(destination)
        self._states, self._written, self._bytes = Counter[State](), 0, 0
        self._foreign, self._changed = _Some(), _Some()

    def run(self) -> Exported:
        trainer, destination, holdings = self._trainer, self._destination, self._holdings
        rows_to_read, index = self._compare()
        configs = [File(key, digest(text), partial(_write_text, text)) for key, text in trainer.configs().items()]
        self._want([index, *configs])
        if self._foreign.count:
            raise not_ours(destination.files.url_of(self._foreign.first), self._foreign.count - 1)
        edited = [file for file in configs if holdings.found(file).state == "changed"]
        stale = holdings.count_stale()
        has_work = stale or self._states.total() > self._states["current"] + len(edited)

        if has_work:
            destination.mark(self._marker.model_copy(update={"version": None}))
            if rows_to_read:
                self._progress.expect(self._step, rows_to_read)
                self._write(trainer.groups())
            destination.remove(holdings.stale())
            # These come last, so that a first export cannot be trained on before it is whole.
            self._write([Group([], [index, *(file for file in configs if file not in edited)])])
        if has_work or holdings.has_new_stamps or destination.has_loose_pages:
            destination.rewrite_ledger(holdings.ledger())
        if self._changed.count:
            raise DataError(
                f"In {trainer.location}, something else has changed {self._changed} since the last export. Such a file "
                "is never overwritten. Delete or move it, and export again. Everything else is up to date."
            )
        if has_work or self._marker.version != trainer.version.number:
            destination.mark(self._marker.model_copy(update={"version": trainer.version.number}))
        return self._report(stale, edited)

    def _compare(self) -> tuple[int, File]:
        """Goes through the wanted files without reading a row. Gives how many rows must be read, and the index."""
        rows_to_read, index = 0, Index()
        for group in self._trainer.groups():
            stopping.check()
            rows_to_read += len(group.items) * self._want(group.files)
            index.add(group)
        return rows_to_read, index.file()

    def _want(self, files: Iterable[File]) -> bool:
        """Gives whether any of them is not up to date."""
        states = {file.key: self._holdings.want(file) for file in files}
        self._states.update(states.values())
        self._foreign.add(key for key, state in states.items() if state == "foreign")
        return set(states.values()) != {"current"}

    def _write(self, groups: Iterable[Group]) -> None:
        for rows, placed, changed in ahead(self._write_batch, self._batches(groups), _WORKERS):
            self._holdings.add(placed)
            self._changed.add(changed)
            self._written, self._bytes = self._written + len(placed), self._bytes + sum(each.size for each in placed)
            self._progress.advance(self._step, rows)

    def _batches(self, groups: Iterable[Group]) -> Iterator[tuple[int, list[_Task]]]:
        rows, tasks = 0, []
        for group in groups:
            compared = ((file, self._holdings.found(file)) for file in group.files)
            if files := [(file, found) for file, found in compared if found.state != "current"]:
                rows += len(group.items)
                tasks.append(_Task(group.items, files))
            if rows >= _ROWS_AT_ONCE:
                yield rows, tasks
                rows, tasks = 0, []
        if tasks:
            yield rows, tasks

    def _write_batch(self, batch: tuple[int, list[_Task]]) -> tuple[int, list[Written], list[str]]:
        """Runs in a worker. Gives the number of rows, the files that it placed, and those that it had to leave."""
        (count, tasks), destination = batch, self._destination
        staged, changed = [], []
        for items, files in tasks:
            # Several files share one row, which is read once. A tar is alone, and takes its many rows as a stream.
            rows = ahead(self._read, items, 2) if len(items) > 1 else [*map(self._read, items)]
            for file, found in files:
                write = partial(_with_rows, file, rows)
                new = destination.stage(file.key, file.made_of, write, replaces=found.stamp)
                if found.state == "changed" and not destination.is_beginning_of(new):
                    changed.append(file.key)
                    new.path.unlink()
                else:
                    staged.append(new)
        return count, destination.place(staged), changed

    def _read(self, item: Item) -> Row:
        stopping.check()
        row = with_tensors(self._reader.row(item.number))
        if row["id"] != item.sample.id:
            raise DataError(f"A shard has {row['id']!r} in place of {item.sample.id!r}. Run `latentprep validate`.")
        return row

    def _report(self, removed: int, edited: list[File]) -> Exported:
        trainer = self._trainer
        warnings = [
            f"{file.key} was edited, so it is left as it is, but the dataset now needs another. "
            "Move it away, export again, and repeat your edits."
            for file in edited
            if not self._holdings.was_written(file)
        ]
        if (strays := _Some().add(self._holdings.strays(trainer.reads))).count:
            warnings += [f"The trainer may also read {strays}, which this export did not write and has left alone."]
        return Exported(
            to=self._to,
            output=trainer.location,
            version=trainer.version.number,
            rows=trainer.version.rows,
            written=self._written,
            unchanged=self._states.total() - self._written,
            removed=removed,
            bytes_written=self._bytes,
            stand_in=trainer.version.made_with.stand_in,
            commands=(*trainer.fetching(), *trainer.commands()),
            notes=(*trainer.fetching_note(), *trainer.notes()),
            warnings=tuple(warnings),
        )


def _with_rows(file: File, rows: Iterable[Row], stream: BinaryIO) -> None:
    file.write(stream, iter(rows))


def _write_text(text: str, file: BinaryIO, _: Iterator[Row]) -> None:
    file.write(text.encode())


@contextmanager
def _faults_named(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fault = f"{error.filename or location}: {error.strerror}."
        if error.errno in _WRONG_PLACE:
            raise SettingsError(f"{fault} Export to another folder.") from error
        if error.errno not in DISK_FULL:
            raise PassingFault(f"{fault} Export again to go on.") from error
        disk = "the temporary folder" if location.startswith("s3://") else location
        raise NoSpace(f"There is no room in {disk}: {error.strerror}. Free some, and export again to go on.") from error
