"""The three kinds of source that a run can have: clips, other people's parquet, and a published version.

Each says how its files are probed, and which samples come of that. The steps treat them all alike.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from latentprep.config.dataset_file import DatasetFile
from latentprep.config.reading import Parts
from latentprep.media import signals
from latentprep.media.signals import Signals
from latentprep.schema.errors import DataError, Missing, Rejected, RunFailed, StartAgain
from latentprep.schema.hashing import file_sha256
from latentprep.schema.samples import NO_FILE, PROBE_REVISION, Attachment, Sample
from latentprep.sources.composition import DatasetFiles
from latentprep.sources.listing import ImportedRows, Notices
from latentprep.sources.watched import Watched
from latentprep.store.backend import Backend
from latentprep.store.index import GrowingIndex, Stamped
from latentprep.store.inventory import Inventory
from latentprep.store.scratch import Counts, Keyed, Strings

_ROWS = TypeAdapter(ImportedRows)


@dataclass(frozen=True, slots=True)
class Probe(Stamped):
    """What was learnt by reading one file."""

    sha256: str = ""
    width: int = 0
    height: int = 0
    duration: float = 0.0
    fps: float = 0.0
    treatments: str = ""
    has_sound: bool = False
    watched: int = 0  # the revision of the Signals that were stored for it, if any were
    # Set if the clip is rejected.
    reason: str = ""
    detail: str = ""
    decode_timeout: float = 0.0
    # For a parquet file: its ImportedRows, as JSON.
    rows: str = ""


Probes = Callable[[], Keyed[Probe]]  # by file name, and read only if they are needed


class Clips:
    """Clips and stills with captions. Probing hashes and measures each file."""

    files_per_batch = 2000
    # Where findings are remembered. A new decoder gets a new index, since it may accept files that the old one did not.
    index_name = f"probes-{PROBE_REVISION}"

    def __init__(self, files: DatasetFiles, dataset: DatasetFile, store: Backend) -> None:
        self.files, self._timeout, self._parts = files, dataset.decode_timeout, Parts(dataset.parts)
        self._watched = Watched(store, dataset.decode_timeout)

    def index(self, store: Backend) -> GrowingIndex[Probe]:
        return GrowingIndex(store, self.index_name, Probe, self.files_per_batch)

    def still_valid(self, found: Probe) -> bool:
        """Whether an earlier finding on an unchanged file need not be made again."""
        if not found.reason:
            return found.watched == signals.REVISION or not self._parts.of(found.file_name).curate.is_on
        return found.reason != "timeout" or self._timeout <= found.decode_timeout

    def probe(self, file: Stamped) -> Probe:
        from latentprep.media.isolation import isolated

        name, timeout, sha256 = file.file_name, self._timeout, ""
        try:
            with self.files.local_file(name) as path:
                sha256 = file_sha256(path)  # first, so that a failing disk is not taken for a failing decoder
                with isolated(path, name, timeout) as media:
                    found = Probe(name, file.stamp, sha256, *media.measure())
                if not self._parts.of(name).curate.is_on:
                    return found
                if self._watched.find(sha256) is None:
                    self._watch(path, name, sha256, found.duration)
                return replace(found, watched=signals.REVISION)
        except Rejected as rejected:
            return Probe(
                name, file.stamp, sha256, reason=rejected.reason, detail=rejected.detail, decode_timeout=timeout
            )
        except Missing:
            return Probe(name, "", reason="missing", detail="It is a broken link, or was removed after the scan.")

    def signals_of(self, sample: Sample) -> Signals | Rejected:
        """Gives what probe stored for a curated file. If there is nothing, as in a backfill, it is made now."""
        name, sha256 = sample.file_name, sample.file_sha256
        if (found := self._watched.find(sha256)) is not None:
            return found
        with suppress(Missing), self.files.local_file(name) as path:
            if file_sha256(path) == sha256:
                return self._watch(path, name, sha256, sample.file_duration)
        raise RunFailed(f"{self.files.url_of(name)} must be curated, but has changed or gone. Refresh the dataset.")

    def _watch(self, path: Path, name: str, sha256: str, duration: float) -> Signals | Rejected:
        """Whatever came of a file that was rewritten meanwhile is void, and must not be kept under its old content."""
        before = path.stat()
        found = self._watched.watch(path, name, sha256, duration)
        if path.stat().st_ctime_ns != before.st_ctime_ns and file_sha256(path) != sha256:
            self._watched.forget(sha256)
            raise StartAgain(f"{name} changed while it was being curated.")
        return found

    def listed(self, scanned: Iterable[Sample], probes: Probes, notices: Notices) -> Iterable[Sample]:
        """Gives every input, under the id that it keeps in the version. It adds to `notices` as it goes."""
        return scanned

    def measured(self, sample: Sample, probes: Probes) -> Sample:
        """Adds what the probes found to a listed sample. Raises Rejected if its files cannot be used."""
        return sample if sample.media_type == NO_FILE else _measured(sample, probes())

    def why_not_encodable(self, encoder: str, sample: Sample, file_name: str) -> str | None:
        """Says why an encoder cannot be given the named file for a sample, if it cannot."""
        return f"they were imported without their videos, which {encoder} needs" if sample.imported else None

    def imports_missing(self, column: str, samples: Iterable[Sample]) -> None:
        """Called when features that came with these samples are not in the store. No encoder can make them."""
        raise cannot_encode(samples, f"their imported {column} is lost. Point `source` at the parquet again")


class PublishedSamples(Clips):
    """A version that is being backfilled. Only the files that an earlier release measured are probed."""

    def measured(self, sample: Sample, probes: Probes) -> Sample:
        """A sample whose files have gone or changed stays as it is, since nothing can be encoded from them."""
        stale = measured_by_earlier_release(sample)
        if stale and all((found := probes().get(name)) and found.sha256 == sha256 for name, sha256 in stale):
            try:
                return _measured(sample, probes())
            except Rejected as rejected:
                found_now = f"This release rejects {sample.file_name}: {rejected.detail}"
                raise RunFailed(f"{found_now} A backfill drops no row. Refresh first.") from None
        return sample

    def why_not_encodable(self, encoder: str, sample: Sample, file_name: str) -> str | None:
        if not sample.imported and file_name not in self.files:
            return (
                f"their files are not in {self.files.locate(file_name)[0].root.url}. Put them back, or refresh instead"
            )
        return super().why_not_encodable(encoder, sample, file_name)


class Parquet(PublishedSamples):
    """Other people's parquet. Probing a file stores its tensors as features, which its samples then arrive with."""

    files_per_batch = 50

    def __init__(
        self,
        files: DatasetFiles,
        read: Callable[[Path, str], ImportedRows],
        settings: str,
        stored: Inventory,
        dry_run: bool,
    ) -> None:
        """`read` imports one file, and `settings` is a digest of all that it depends on."""
        self.files, self._read, self._stored, self._dry_run = files, read, stored, dry_run
        self.index_name = f"imports-{settings}"

    def still_valid(self, found: Probe) -> bool:
        """An imported feature that has been lost can come back only from its file."""
        samples = _ROWS.validate_json(found.rows).samples
        return all(feature in self._stored for sample in samples for feature in sample.features.values())

    def probe(self, file: Stamped) -> Probe:
        try:
            with self.files.local_file(file.file_name) as path:
                rows = self._read(path, file.file_name)
        except Missing as error:
            raise StartAgain(str(error)) from error
        except DataError as error:
            raise RunFailed(f"{self.files.url_of(file.file_name)} cannot be imported: {error}") from error
        return Probe(file.file_name, file.stamp, rows=_ROWS.dump_json(rows).decode())

    def listed(self, scanned: Iterable[Sample], probes: Probes, notices: Notices) -> Iterator[Sample]:
        taken, repeats = Strings(), Counts()
        for found in probes().by_key():
            rows = _ROWS.validate_json(found.rows)
            notices.rejections += rows.rejections
            notices.warnings += rows.warnings
            for sample in rows.samples:
                # FastVideo names a row after its file's stem, so two folders can give the same id.
                identity = sample.id
                while not taken.add(identity):
                    identity = f"{sample.id}#{repeats.add(sample.id) + 1}"
                renamed = replace(sample, id=identity)
                if identity != sample.id:
                    notices.warnings.append(renamed.notice("id_changed", f"Its id was taken, and is now {identity}."))
                yield renamed

    def imports_missing(self, column: str, samples: Iterable[Sample]) -> None:
        if not self._dry_run:  # a dry run imports without storing
            raise StartAgain(f"The imported {column} of {next(iter(samples)).id} has gone.")


Source = Clips  # the others differ from it only where they say so


def cannot_encode(samples: Iterable[Sample], why: str) -> RunFailed:
    """The error for rows that lack what an encoder would need. A backfill never drops them instead."""
    ids = (sample.id for sample in samples)
    named, others = list(islice(ids, 20)), sum(1 for _ in ids)
    names = ", ".join(named) + (f" and {others} more" if others else "")
    return RunFailed(f"{len(named) + others} rows must be encoded again, but {why}. The rows: {names}")


def measured_by_earlier_release(sample: Sample) -> list[tuple[str, str]]:
    """Gives the name and hash of each file of a published sample, if today's decoder may read them otherwise."""
    if not sample.file_sha256 or sample.imported or sample.probe_revision >= PROBE_REVISION:
        return []
    return [(sample.file_name, sample.file_sha256), *((each["name"], each["sha256"]) for each in sample.attachments)]


def _measured(sample: Sample, probes: Keyed[Probe]) -> Sample:
    own, attached = probes[sample.file_name], [probes[each["name"]] for each in sample.attachments]
    if own.reason:
        raise Rejected(own.reason, own.detail)
    for found in attached:
        if found.reason or found.duration:
            detail = found.detail or "It is a video. Give a still image."
            raise Rejected(found.reason or "not_an_image", f"{found.file_name}: {detail}")
    return replace(
        sample,
        file_sha256=own.sha256,
        file_width=own.width,
        file_height=own.height,
        file_duration=own.duration,
        file_fps=own.fps,
        file_treatments=own.treatments,
        file_has_sound=own.has_sound,
        probe_revision=PROBE_REVISION,
        attachments=[
            Attachment(name=p.file_name, sha256=p.sha256, width=p.width, height=p.height, treatments=p.treatments)
            for p in attached
        ],
    )
