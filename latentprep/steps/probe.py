"""probe: hash and measure the files that are new, or whose stamp has changed."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from latentprep.errors import Missing, Rejected
from latentprep.hashing import file_sha256
from latentprep.media import DECODER_REVISION
from latentprep.steps.run import Run, cut
from latentprep.store.backend import THREADS
from latentprep.store.index import Index, Stamped

STEP = "probe"
_FILES_PER_BATCH = 2000


@dataclass(frozen=True, slots=True)
class Probe(Stamped):
    sha256: str = ""
    width: int = 0
    height: int = 0
    duration: float = 0.0
    fps: float = 0.0
    # Set if the file is rejected.
    reason: str = ""
    detail: str = ""


def queue_probes(run: Run, stamps: Mapping[str, str]) -> None:
    """Split the source's files into those that the index knows and batches of the rest."""
    index = _index(run)
    known = {name: found for name, stamp in stamps.items() if (found := index.get(name, stamp))}
    unknown = [Stamped(name, stamp) for name, stamp in stamps.items() if name not in known]
    run.save_table(f"{STEP}/known", Probe, list(known.values()))
    run.save_batches(STEP, Stamped, cut(unknown, lambda _: 1, _FILES_PER_BATCH))


def probe(run: Run, batch: int) -> None:
    files = run.load_table(f"{STEP}/{batch}", Stamped)
    with ThreadPoolExecutor(min(THREADS, 2 * (os.cpu_count() or 1))) as pool:
        probes = list(pool.map(lambda file: _probe_file(run, file), files))
    run.save_table(f"{STEP}/{batch}.found", Probe, probes)


def collect_probes(run: Run) -> dict[str, Probe]:
    """Every file's probe. The new ones go into the index here, so that batches never race to write it."""
    probes = run.load_table(f"{STEP}/known", Probe)
    if batches := run.batches(STEP):
        probes += [found for batch in batches for found in run.load_table(f"{STEP}/{batch}.found", Probe)]
        _index(run).replace(probes)
    return {found.file_name: found for found in probes}


def _index(run: Run) -> Index[Probe]:
    # A new decoder may measure differently, or accept what the old one rejected.
    return Index(run.store, f"probes-{DECODER_REVISION}", Probe)


def _probe_file(run: Run, file: Stamped) -> Probe:
    from latentprep.media.measure import measure

    try:
        with run.source.local_file(file.file_name) as path:
            measures = measure(path)
            return Probe(file.file_name, file.stamp, file_sha256(path), *measures)
    except Rejected as rejected:
        return Probe(file.file_name, file.stamp, reason=rejected.reason, detail=rejected.detail)
    except Missing:
        return Probe(file.file_name, "", reason="missing", detail="It is a broken link, or was removed after the scan.")
    finally:
        run.progress.advance(STEP)
