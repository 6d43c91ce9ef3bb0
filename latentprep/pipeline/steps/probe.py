"""probe: read the files that are new, or whose stamp has changed. Clips are measured, and parquet is imported."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pydantic import TypeAdapter

from latentprep.media import DECODER_REVISION
from latentprep.pipeline.run import Run, cut
from latentprep.schema.errors import DataError, Missing, Rejected, RunFailed, StartAgain
from latentprep.schema.hashing import digest, file_sha256
from latentprep.sources.listing import Listing
from latentprep.store.backend import THREADS
from latentprep.store.features import IMPORTED
from latentprep.store.index import Index, Stamped

STEP = "probe"
_CLIPS_PER_BATCH, _PARQUET_FILES_PER_BATCH = 2000, 50
_LISTING = TypeAdapter(Listing)


@dataclass(frozen=True, slots=True)
class Probe(Stamped):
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

    def listing(self) -> Listing:
        return _LISTING.validate_json(self.rows)


def queue_probes(run: Run, stamps: Mapping[str, str]) -> None:
    """Split the source's files into those that the index knows and batches of the rest."""
    index = _index(run)
    known = {name: found for name, stamp in stamps.items() if (found := index.get(name, stamp))}
    patience = run.dataset.decode_timeout
    known = {name: p for name, p in known.items() if p.reason != "timeout" or patience <= p.decode_timeout}
    if run.settings.reads_parquet:
        # An imported feature that has been lost can come back only from its file.
        stored = run.features.inventory([IMPORTED])
        known = {
            name: found
            for name, found in known.items()
            if all(feature in stored for sample in found.listing().samples for feature in sample.features.values())
        }
    unknown = [Stamped(name, stamp) for name, stamp in stamps.items() if name not in known]
    per_batch = _PARQUET_FILES_PER_BATCH if run.settings.reads_parquet else _CLIPS_PER_BATCH
    run.save_table(f"{STEP}/known", Probe, list(known.values()))
    run.save_batches(STEP, Stamped, cut(unknown, lambda _: 1, per_batch))


def probe(run: Run, batch: int) -> None:
    read = _import_file if run.settings.reads_parquet else _measure_file
    probes = []
    with ThreadPoolExecutor(min(THREADS, 2 * (os.cpu_count() or 1))) as pool:
        for found in pool.map(lambda file: read(run, file), run.load_table(f"{STEP}/{batch}", Stamped)):
            probes.append(found)
            run.advance(STEP)
    run.save_table(f"{STEP}/{batch}.found", Probe, probes)


def all_probes(run: Run) -> dict[str, Probe]:
    names = [f"{STEP}/known", *(f"{STEP}/{batch}.found" for batch in run.batches(STEP))]
    return {found.file_name: found for name in names for found in run.load_table(name, Probe)}


def remember_probes(run: Run) -> None:
    """Called once after all batches, so that they never race to write the index."""
    if run.batches(STEP):
        _index(run).replace(all_probes(run).values())


def _index(run: Run) -> Index[Probe]:
    # Named after all that decides a finding besides the file: a new decoder may accept what the old one rejected.
    columns = run.settings.columns
    if run.settings.reads_parquet:
        return Index(run.store, f"imports-{digest(columns.model_dump(exclude={'dtype'}), run.dataset.fps)}", Probe)
    return Index(run.store, f"probes-{DECODER_REVISION}", Probe)


def _measure_file(run: Run, file: Stamped) -> Probe:
    from latentprep.media.isolation import isolated

    name, timeout = file.file_name, run.dataset.decode_timeout
    try:
        with run.source.local_file(name) as path, isolated(path, name, timeout) as media:
            sha256 = file_sha256(path)  # first, so that a failing disk is not taken for a failing decoder
            return Probe(name, file.stamp, sha256, *media.measure())
    except Rejected as rejected:
        return Probe(name, file.stamp, reason=rejected.reason, detail=rejected.detail, decode_timeout=timeout)
    except Missing:
        return Probe(file.file_name, "", reason="missing", detail="It is a broken link, or was removed after the scan.")


def _import_file(run: Run, file: Stamped) -> Probe:
    from latentprep.formats.fastvideo.importer import Importer

    settings = run.settings
    encoders = {used.column: name for name, used in settings.made_with.encoders.items() if used.fingerprint == IMPORTED}
    keep = (lambda *_: None) if settings.request.dry_run else run.features.write
    try:
        with run.source.local_file(file.file_name) as path:
            listing = Importer(settings.columns, encoders, run.dataset.fps, keep).read(path, file.file_name)
    except Missing as error:
        raise StartAgain(str(error)) from error
    except DataError as error:
        raise RunFailed(f"{run.source.url_of(file.file_name)} cannot be imported: {error}") from error
    return Probe(file.file_name, file.stamp, rows=_LISTING.dump_json(listing).decode())
