"""encode: run one encoder on one batch, and store each feature as soon as it is done."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from latentprep.errors import Missing, Rejected
from latentprep.hashing import file_sha256
from latentprep.recipes.spec import Encoder, EncoderSpec
from latentprep.samples import Sample
from latentprep.steps.loading import load_encoder
from latentprep.steps.run import Run, cut
from latentprep.store.backend import THREADS
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

# A batch must be long enough to pay for starting a container and loading its model: minutes on a large GPU.
_PIXELS_PER_BATCH = 128 * 848 * 480 * 121
_CHARACTERS_PER_BATCH = 16_000_000


@dataclass(frozen=True, slots=True)
class Work:
    """One feature to compute, from a text or from a clip."""

    feature: str
    text: str = ""
    file_name: str = ""
    file_sha256: str = ""
    width: int = 0
    height: int = 0
    num_frames: int = 0
    fps: float = 0.0

    @classmethod
    def of(cls, feature: str, sample: Sample, text: str | None) -> Self:
        if text is not None:
            return cls(feature, text)
        s = sample
        return cls(feature, "", s.file_name, s.file_sha256, s.width, s.height, s.num_frames, s.fps)

    def cost(self) -> int:
        """Pixels, or characters with an allowance for the prompt round them."""
        return self.width * self.height * self.num_frames or len(self.text) + 100


class Encoded(Record, frozen=True):
    count: int
    # Features whose file was no longer the planned one. They are neither cached nor remembered as bad.
    changed: tuple[str, ...]


class _FileChanged(Exception):
    pass


def step_name(spec: EncoderSpec) -> str:
    return f"encode_{spec.name}"


def queue_work(run: Run, spec: EncoderSpec, work: Sequence[Work]) -> None:
    target = _PIXELS_PER_BATCH if spec.reads_pixels else _CHARACTERS_PER_BATCH
    by_length = sorted(work, key=lambda item: len(item.text))
    run.save_batches(step_name(spec), Work, cut(by_length, Work.cost, target))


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
    return [found for batch in run.batches(step_name(spec)) if (found := result(run, spec, batch))]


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
        done = pool.map(lambda item: run.features.has(item.feature), items)
        work = [item for item, is_done in zip(items, done, strict=True) if not is_done]
    run.advance(step, len(items) - len(work))
    count, changed = 0, []
    if work:
        for item, outcome in (_from_clips if spec.reads_pixels else _from_texts)(run, encoder(), work):
            if isinstance(outcome, _FileChanged):
                changed.append(item.feature)
            elif outcome is not None:
                count += _store(run, spec, item, outcome)
            run.advance(step)
    run.save(f"{step}/{batch}.done", Encoded(count=count, changed=tuple(changed)))


def _from_texts(run: Run, encoder: Encoder, work: list[Work]) -> Iterator[tuple[Work, Any]]:
    for position, tensor in encoder([item.text for item in work]):
        yield work[position], tensor


def _from_clips(run: Run, encoder: Encoder, work: list[Work]) -> Iterator[tuple[Work, Any]]:
    """The next clip is fetched and decoded while the device works on this one."""
    # Overlapping runs have the same work. In different orders, each finds done what the other reached first.
    work = random.Random(run.id).sample(work, len(work))
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(_decode, run, work[0])
        for position, item in enumerate(work, start=1):
            frames = upcoming.result()
            if position < len(work):
                upcoming = pool.submit(_decode, run, work[position])
            yield item, frames if frames is None or isinstance(frames, Exception) else next(encoder([frames]))[1]


def _decode(run: Run, item: Work) -> Any:
    """The frames, or the reason why there are none. None if another run has stored the feature meanwhile."""
    from latentprep.media.decode import read_clip

    if run.features.has(item.feature):
        return None
    outcome: Any
    try:
        with run.source.local_file(item.file_name) as path:
            try:
                outcome = read_clip(
                    path, width=item.width, height=item.height, num_frames=item.num_frames, fps=item.fps
                )
            except Rejected as rejected:
                outcome = rejected
            # Hashed after decoding, which also catches a file that was rewritten meanwhile.
            return outcome if file_sha256(path) == item.file_sha256 else _FileChanged()
    except Missing:
        return _FileChanged()


def _store(run: Run, spec: EncoderSpec, item: Work, outcome: "torch.Tensor | Rejected") -> bool:
    if isinstance(outcome, Rejected):
        run.features.reject(item.feature, outcome.reason, outcome.detail)
        return False
    if not outcome.isfinite().all():
        precision = run.settings.made_with.encoders[spec.name].precision
        advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{spec.name}: float32}}`."
        run.features.reject(item.feature, "not_finite", f"{spec.name} gave NaN or infinity in {precision}. {advice}")
        return False
    run.features.write(item.feature, outcome)
    return True
