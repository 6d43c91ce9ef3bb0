"""probe: reads the files that are new, or whose stamp has changed. The kind of source decides what it learns."""

import os
from concurrent.futures import ThreadPoolExecutor

from latentprep.pipeline.artifacts import Probed, Scanned
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.sources.kinds import Source
from latentprep.store.backend import THREADS


def probe(batch: Batch, scanned: Scanned, source: Source, reporter: Reporter, probed: Out[Probed]) -> None:
    probes = []
    with ThreadPoolExecutor(min(THREADS, 2 * (os.cpu_count() or 1))) as pool:
        for found in pool.map(source.probe, scanned.to_probe.read(batch)):
            probes.append(found)
            reporter.advance()
    probed.found(batch).write(probes)
