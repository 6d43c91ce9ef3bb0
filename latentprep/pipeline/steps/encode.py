"""encode: runs one encoder on one batch, and stores each feature as soon as it is done."""

from concurrent.futures import ThreadPoolExecutor

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import BatchProgress, BatchResult, Encoded, Planned
from latentprep.pipeline.batch_progress import noting_progress
from latentprep.pipeline.feeding import Feeder
from latentprep.pipeline.model import Model
from latentprep.pipeline.step import Batch, Out, Reporter
from latentprep.schema.progress import Stopwatch, Timing
from latentprep.store.backend import THREADS


def encode(
    batch: Batch,
    spec: EncoderSpec,
    planned: Planned,
    model: Model,
    feeder: Feeder,
    reporter: Reporter,
    encoded: Out[Encoded],
) -> None:
    items = planned.work(spec).read(batch)
    with ThreadPoolExecutor(THREADS) as pool:
        work = [item for item, is_done in zip(items, pool.map(feeder.is_done, items), strict=True) if not is_done]
    reporter.advance(len(items) - len(work))
    result, progress = encoded.result(spec, batch), encoded.progress(spec, batch)
    stored = sum(item.counted for item in items) - sum(item.counted for item in work)
    first_try = progress.find()
    # What a try has stored before it was killed is this run's work too. A task that was cleared has a result.
    found = first_try.found if first_try else stored
    earlier = result.find() or BatchResult(count=max(stored - found, 0))
    watch, fed = Stopwatch(), BatchResult()
    if work:
        with watch("load"):
            encoder = model.loaded()
        start = BatchProgress(found=found, count=earlier.count)
        with noting_progress(progress, start) as on_encoded, watch("elapsed"):
            fed = feeder.feed(encoder, work, watch, on_encoded)
    timing = Timing.total([earlier.timing, watch.timing()])
    cost = earlier.cost + sum(item.cost() for item in work)
    result.write(BatchResult(count=earlier.count + fed.count, cost=cost, changed=fed.changed, timing=timing))
