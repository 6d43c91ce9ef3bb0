"""encode: run one encoder on one batch, and store each feature as soon as it is done."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

from latentprep.pipeline.feeding import Feeder, Work
from latentprep.pipeline.model import load_encoder
from latentprep.pipeline.run import Run, cut
from latentprep.recipes.recipe import Encoder, EncoderSpec
from latentprep.schema.timing import Stopwatch, Timing
from latentprep.store.backend import THREADS
from latentprep.store.records import Record

# A batch must be long enough to pay for starting a container and loading its model: minutes on a large GPU.
_PIXELS_PER_BATCH = 128 * 848 * 480 * 121
_CHARACTERS_PER_BATCH = 16_000_000


class Encoded(Record, frozen=True):
    count: int
    # Features whose file was no longer the planned one. They are neither cached nor remembered as bad.
    changed: tuple[str, ...]
    timing: Timing = Timing()


def step_name(spec: EncoderSpec) -> str:
    return f"encode_{spec.name}"


def queue_work(run: Run, spec: EncoderSpec, work: Sequence[Work]) -> None:
    target = _PIXELS_PER_BATCH if spec.reads_pixels else _CHARACTERS_PER_BATCH
    # Texts of like length share a pass of the model, and a file's windows share a pass of the decoder.
    in_order = sorted(work, key=lambda item: (len(item.text), item.file_name, item.start))
    run.save_batches(step_name(spec), Work, cut(in_order, Work.cost, target))


def cut_again(run: Run, spec: EncoderSpec, count: int) -> None:
    """The queued work as `count` batches. Only before any has begun."""
    step = step_name(spec)
    work = [item for batch in run.batches(step) for item in queued(run, spec, batch)]
    run.save_batches(step, Work, cut(work, Work.cost, math.ceil(sum(map(Work.cost, work)) / count)))


def queued(run: Run, spec: EncoderSpec, batch: int) -> list[Work]:
    return run.load_table(f"{step_name(spec)}/{batch}", Work)


def result(run: Run, spec: EncoderSpec, batch: int) -> Encoded | None:
    return run.find(f"{step_name(spec)}/{batch}.done", Encoded)


def results(run: Run, spec: EncoderSpec) -> list[Encoded]:
    """Of the batches that have finished."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(filter(None, pool.map(lambda batch: result(run, spec, batch), run.batches(step_name(spec)))))


def encode_batch(run: Run, spec: EncoderSpec, batch: int) -> None:
    run.progress.expect(step_name(spec), len(queued(run, spec, batch)))
    encode(run, spec, [batch])


def encode(run: Run, spec: EncoderSpec, batches: Sequence[int]) -> None:
    """The model is loaded once for all the batches, and not at all if an earlier attempt finished them."""
    with ExitStack() as claims:
        encoder = cache(lambda: load_encoder(run, spec, claims))
        for batch in batches:
            _encode_batch(run, spec, batch, encoder)
        encoder.cache_clear()  # so that the GPU is empty when it is given up


def _encode_batch(run: Run, spec: EncoderSpec, batch: int, encoder: Callable[[], Encoder]) -> None:
    step, items = step_name(spec), queued(run, spec, batch)
    with ThreadPoolExecutor(THREADS) as pool:
        stored = pool.map(lambda item: run.features.has(item.feature), items)
        work = [item for item, is_done in zip(items, stored, strict=True) if not is_done]
    run.advance(step, len(items) - len(work))
    watch = Stopwatch()
    feeder = Feeder(run, spec, step, watch)
    if work:
        with watch("load"):
            loaded = encoder()
        with watch("elapsed"):
            feeder.feed(loaded, work)
    earlier = result(run, spec, batch) or Encoded(count=0, changed=())  # if a finished task was cleared
    timing = Timing.total([earlier.timing, watch.timing()])
    done = Encoded(count=earlier.count + len(feeder.stored), changed=tuple(feeder.changed), timing=timing)
    run.save(f"{step}/{batch}.done", done)
