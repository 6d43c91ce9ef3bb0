"""probe: reads the files that are new, or whose stamp has changed. The kind of source decides what it learns."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

from latentprep.pipeline.artifacts import Probed, Scanned
from latentprep.pipeline.step import Batch, Out, Reporter, RunId
from latentprep.sources.kinds import Source
from latentprep.store.backend import THREADS, Backend
from latentprep.store.index import Stamped


def probe(
    batch: Batch,
    run_id: RunId,
    scanned: Scanned,
    source: Source,
    store: Backend,
    reporter: Reporter,
    probed: Out[Probed],
) -> None:
    """Findings reach the index as they are made, so neither a retry nor a later run reads those files again."""
    files, index, finder = scanned.to_probe.read(batch), source.index(store), f"{run_id}-{batch}"
    found, noting = index.found_by(finder), threading.Lock()
    reporter.advance(len(found))
    with index.growing(finder) as remember, ThreadPoolExecutor(min(THREADS, 2 * (os.cpu_count() or 1))) as pool:

        def read(file: Stamped) -> None:
            finding = source.probe(file)
            with noting:
                found[file.file_name] = finding
                remember(finding)

        try:
            for done in as_completed([pool.submit(read, file) for file in files if file.file_name not in found]):
                done.result()
                reporter.advance()
        finally:
            pool.shutdown(cancel_futures=True)  # the files that are being read are still finished and kept
    probed.found(batch).write((found[file.file_name] for file in files), source.files_per_batch)
