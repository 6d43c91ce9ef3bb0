"""encode: run one encoder on one batch, and store each feature as soon as it is done."""

import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from latentprep.errors import Missing, Rejected, SettingsError, StartAgain
from latentprep.hashing import file_sha256
from latentprep.recipes.spec import Encoder, EncoderSpec
from latentprep.samples import Sample
from latentprep.steps.run import Run, cut
from latentprep.store.backend import THREADS
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

# A batch must be long enough to pay for loading its model.
_PIXELS_PER_BATCH = 64 * 848 * 480 * 121
_CHARACTERS_PER_BATCH = 4_000_000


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


class Encoded(Record, frozen=True):
    count: int
    # Features whose file was no longer the planned one. They are neither cached nor remembered as bad.
    changed: tuple[str, ...]


class _FileChanged(Exception):
    pass


def step_name(spec: EncoderSpec) -> str:
    return f"encode_{spec.name}"


def queue_work(run: Run, spec: EncoderSpec, work: Sequence[Work]) -> None:
    if spec.reads_pixels:
        batches = cut(work, lambda item: item.width * item.height * item.num_frames, _PIXELS_PER_BATCH)
    else:
        by_length = sorted(work, key=lambda item: len(item.text))
        batches = cut(by_length, lambda item: len(item.text) + 100, _CHARACTERS_PER_BATCH)
    run.save_batches(step_name(spec), Work, batches)


def results(run: Run, spec: EncoderSpec) -> list[Encoded]:
    """Of the batches that have finished."""
    step = step_name(spec)
    return [found for batch in run.batches(step) if (found := run.find(f"{step}/{batch}.done", Encoded))]


def encode(run: Run, spec: EncoderSpec, batches: Sequence[int]) -> None:
    """The model is loaded once for all the batches, and not at all if an earlier attempt finished them."""
    step, encoder = step_name(spec), None
    for batch in batches:
        queued = run.load_table(f"{step}/{batch}", Work)
        with ThreadPoolExecutor(THREADS) as pool:
            done = pool.map(lambda item: run.features.has(item.feature), queued)
            work = [item for item, is_done in zip(queued, done, strict=True) if not is_done]
        run.advance(step, len(queued) - len(work))
        count, changed = 0, []
        if work:
            encoder = encoder or _load(run, spec)
            for item, outcome in (_from_clips if spec.reads_pixels else _from_texts)(run, encoder, work):
                if isinstance(outcome, _FileChanged):
                    changed.append(item.feature)
                elif outcome is not None:
                    count += _store(run, spec, item, outcome)
                run.advance(step)
        run.save(f"{step}/{batch}.done", Encoded(count=count, changed=tuple(changed)))


def _load(run: Run, spec: EncoderSpec) -> Encoder:
    import torch
    from safetensors import SafetensorError

    from latentprep.tensors import DTYPES

    checkpoint, used = run.settings.checkpoint, run.settings.made_with.encoders[spec.name]
    if used.precision is None or checkpoint.fingerprint(spec, used.precision) != used.fingerprint:
        raise SettingsError(f"This worker's {spec.name} is not the one that was planned. Install the same latentprep.")
    has_gpu = torch.cuda.is_available()
    if run.dataset.device == "cuda" and not has_gpu:
        raise SettingsError("The dataset file says `device: cuda`, but PyTorch finds no GPU here.")
    device = torch.device("cuda" if has_gpu and run.dataset.device != "cpu" else "cpu")
    folder = checkpoint.fetch(spec)
    try:
        encoder = spec.load(folder, DTYPES[used.precision], device)
    except (SafetensorError, OSError, ValueError) as error:
        if not checkpoint.changed(spec):
            raise SettingsError(f"checkpoint: {spec.name} cannot be loaded from {folder}: {error}") from error
    # Checked after loading, which also catches files that were replaced meanwhile.
    if checkpoint.changed(spec):
        raise StartAgain(f"The files of {spec.name} in {folder} changed during the run.")
    return encoder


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
