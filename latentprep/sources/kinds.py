"""The three kinds of source that a run can have: clips, other people's parquet, and a published version.

Each says how its files are probed, and which samples come of that. The steps treat them all alike.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from latentprep.media import DECODER_REVISION
from latentprep.schema.errors import DataError, Missing, Rejected, RunFailed, StartAgain
from latentprep.schema.hashing import file_sha256
from latentprep.schema.samples import IMPORTED, NO_FILE, Attachment, Sample
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import Listing
from latentprep.store.features import Features
from latentprep.store.index import Stamped

_LISTING = TypeAdapter(Listing)


@dataclass(frozen=True, slots=True)
class Probe(Stamped):
    """What was learnt by reading one file."""

    sha256: str = ""
    width: int = 0
    height: int = 0
    duration: float = 0.0
    fps: float = 0.0
    # Set if the clip is rejected.
    reason: str = ""
    detail: str = ""
    decode_timeout: float = 0.0
    # For a parquet file: its Listing, as JSON.
    rows: str = ""


Probes = Callable[[], Mapping[str, Probe]]  # by file name, and read only if they are needed


class Clips:
    """Clips and stills with captions. Probing hashes and measures each file."""

    files_per_batch = 2000
    # Where findings are remembered. A new decoder gets a new index, since it may accept files that the old one did not.
    index_name = f"probes-{DECODER_REVISION}"

    def __init__(self, files: SourceFiles, decode_timeout: float) -> None:
        self.files, self._timeout = files, decode_timeout

    def still_valid(self, known: Sequence[Probe]) -> list[Probe]:
        """Picks the earlier findings on unchanged files that need not be made again."""
        return [found for found in known if found.reason != "timeout" or self._timeout <= found.decode_timeout]

    def probe(self, file: Stamped) -> Probe:
        from latentprep.media.isolation import isolated

        name, timeout = file.file_name, self._timeout
        try:
            with self.files.local_file(name) as path, isolated(path, name, timeout) as media:
                sha256 = file_sha256(path)  # first, so that a failing disk is not taken for a failing decoder
                return Probe(name, file.stamp, sha256, *media.measure())
        except Rejected as rejected:
            return Probe(name, file.stamp, reason=rejected.reason, detail=rejected.detail, decode_timeout=timeout)
        except Missing:
            return Probe(name, "", reason="missing", detail="It is a broken link, or was removed after the scan.")

    def listed(self, scanned: Listing, probes: Probes) -> Listing:
        """Gives every input, under the id that it keeps in the version."""
        return scanned

    def measured(self, listed: Listing, probes: Probes) -> Listing:
        """Adds what the probes found to the listed samples, and rejects those whose files cannot be used."""
        found, result = probes(), Listing(rejections=listed.rejections)
        for sample in listed.samples:
            try:
                result.samples.append(sample if sample.media_type == NO_FILE else _measured(sample, found))
            except Rejected as rejected:
                result.rejections.append(sample.notice(rejected.reason, rejected.detail))
        return result

    def require_files(self, encoder: str, needs: Sequence[tuple[Sample, str]]) -> None:
        """Raises unless an encoder can be given the named file for each of these samples."""
        if imported := [sample for sample, _ in needs if sample.imported]:
            raise cannot_encode(imported, f"they were imported without their videos, which {encoder} needs")

    def imports_missing(self, column: str, samples: Sequence[Sample]) -> None:
        """Called when features that came with these samples are not in the store. No encoder can make them."""
        raise cannot_encode(samples, f"their imported {column} is lost. Point `source` at the parquet again")


class PublishedSamples(Clips):
    """A version that is being backfilled. Its samples were measured before, so there is nothing to probe."""

    def measured(self, listed: Listing, probes: Probes) -> Listing:
        return listed

    def require_files(self, encoder: str, needs: Sequence[tuple[Sample, str]]) -> None:
        super().require_files(encoder, needs)
        if gone := [sample for sample, name in needs if name not in self.files.entries]:
            raise cannot_encode(
                gone, f"their files are not in {self.files.root.url}. Put them back, or refresh instead"
            )


class Parquet(PublishedSamples):
    """Other people's parquet. Probing a file stores its tensors as features, which its samples then arrive with."""

    files_per_batch = 50

    def __init__(
        self, files: SourceFiles, read: Callable[[Path, str], Listing], settings: str, features: Features, dry_run: bool
    ) -> None:
        """`read` imports one file, and `settings` is a digest of all that it depends on."""
        self.files, self._read, self._features, self._dry_run = files, read, features, dry_run
        self.index_name = f"imports-{settings}"

    def still_valid(self, known: Sequence[Probe]) -> list[Probe]:
        """An imported feature that has been lost can come back only from its file."""
        stored = self._features.inventory([IMPORTED], 0)

        def is_whole(found: Probe) -> bool:
            samples = _LISTING.validate_json(found.rows).samples
            return all(feature in stored for sample in samples for feature in sample.features.values())

        return list(filter(is_whole, known))

    def probe(self, file: Stamped) -> Probe:
        try:
            with self.files.local_file(file.file_name) as path:
                listing = self._read(path, file.file_name)
        except Missing as error:
            raise StartAgain(str(error)) from error
        except DataError as error:
            raise RunFailed(f"{self.files.url_of(file.file_name)} cannot be imported: {error}") from error
        return Probe(file.file_name, file.stamp, rows=_LISTING.dump_json(listing).decode())

    def listed(self, scanned: Listing, probes: Probes) -> Listing:
        inputs, taken, repeats = Listing(), set[str](), Counter[str]()
        for _, found in sorted(probes().items()):
            rows = _LISTING.validate_json(found.rows)
            inputs.rejections += rows.rejections
            inputs.warnings += rows.warnings
            for sample in rows.samples:
                # FastVideo names a row after its file's stem, so two folders can give the same id.
                identity = sample.id
                while identity in taken:
                    repeats[sample.id] += 1
                    identity = f"{sample.id}#{repeats[sample.id]}"
                taken.add(identity)
                inputs.samples.append(renamed := replace(sample, id=identity))
                if identity != sample.id:
                    inputs.warnings.append(renamed.notice("id_changed", f"Its id was taken, and is now {identity}."))
        return inputs

    def imports_missing(self, column: str, samples: Sequence[Sample]) -> None:
        if not self._dry_run:  # a dry run imports without storing
            raise StartAgain(f"The imported {column} of {samples[0].id} has gone.")


Source = Clips  # the others differ from it only where they say so


def cannot_encode(samples: Sequence[Sample], why: str) -> RunFailed:
    """The error for rows that lack what an encoder would need. A backfill never drops them instead."""
    more = f" and {len(samples) - 20} more" if len(samples) > 20 else ""
    names = ", ".join(sample.id for sample in samples[:20])
    return RunFailed(f"{len(samples)} rows must be encoded again, but {why}. The rows: {names}{more}")


def _measured(sample: Sample, probes: Mapping[str, Probe]) -> Sample:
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
        attachments=[Attachment(name=p.file_name, sha256=p.sha256, width=p.width, height=p.height) for p in attached],
    )
