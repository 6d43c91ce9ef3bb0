"""Loading the planned encoder, and no other, on a device of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.config.dataset_file import Dataset
from latentprep.encoders import devices, nvidia
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.media import DECODER_REVISION
from latentprep.pipeline.run import Run
from latentprep.recipes.recipe import Encoder, EncoderSpec
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import DataError, Missing, RunFailed, SettingsError, StartAgain
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Running

SAME_RELEASE = "Use an image, or install a latentprep, of the same release as the one that planned the run."


def load_encoder(run: Run, spec: EncoderSpec, claims: ExitStack) -> Encoder:
    """Its GPU stays claimed until `claims` is closed."""
    from latentprep.schema.tensors import DTYPES

    checkpoint, made_with = run.settings.checkpoint, run.settings.made_with
    precision, fingerprint = made_with.encoders[spec.name].precision, made_with.encoders[spec.name].fingerprint
    if checkpoint.fingerprint(spec, precision) != fingerprint:
        raise SettingsError(f"This worker's {spec.name} does not have the planned fingerprint. {SAME_RELEASE}")
    if spec.reads_pixels and made_with.decoder_revision != DECODER_REVISION:
        raise SettingsError(f"This worker's video decoder is not the planned one. {SAME_RELEASE}")
    usable_gpus(run.dataset, spec.name)  # fails before any download
    folder = checkpoint.fetch(spec)  # before the claim, so that no GPU waits for a download
    device = claim_device(run.dataset, spec.name, claims, run.progress, run.lease.hold)
    tf32 = run.dataset.uses_tf32(spec, device.type)

    def load() -> "Running":
        encoder = spec.load(folder, DTYPES[precision or "float32"], device, tf32)
        _require_unchanged(checkpoint, spec)  # after loading, which also catches files that were replaced meanwhile
        return encoder

    with load_errors(checkpoint, spec):
        if precision is None:
            return load()
        encoder = verified(run, spec, folder, precision, device, load)
    run.progress.tell(f"Loaded {spec.name} on {device}, in {precision}{' with TF32' if tf32 else ''}.")
    return encoder


@contextmanager
def load_errors(checkpoint: Checkpoint, spec: EncoderSpec) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (SafetensorError, OSError, ValueError) as error:
        _require_unchanged(checkpoint, spec)
        raise SettingsError(f"checkpoint: {spec.name} cannot be loaded from {checkpoint.location}: {error}") from error


def _require_unchanged(checkpoint: Checkpoint, spec: EncoderSpec) -> None:
    if checkpoint.changed(spec):
        raise StartAgain(f"The files of {spec.name} in {checkpoint.location} changed during the run.")


def usable_gpus(dataset: Dataset, encoder: str) -> int:
    """How many GPUs this encoder may use here. It is an error to fall back to the CPU beside a GPU that is unusable."""
    asked = dataset.device_of(encoder)
    if asked == "cpu":
        return 0
    if count := len(devices.visible()):
        return count
    if problem := nvidia.why_unusable():
        raise SettingsError(problem)
    if asked == "cuda":
        raise SettingsError(
            f"The dataset file asks for a GPU for {encoder}, by `device` or `runner`, but PyTorch finds no GPU here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or set `device: cpu`."
        )
    return 0


def claim_device(
    dataset: Dataset, encoder: str, claims: ExitStack, progress: Progress, keep_alive: Callable[[], None] = lambda: None
) -> "torch.device":
    import torch

    tell_once = cache(progress.tell)

    def waiting() -> None:
        keep_alive()
        tell_once("Other encoders have every GPU here. Waiting for one.")

    return claims.enter_context(devices.claim(waiting)) if usable_gpus(dataset, encoder) else torch.device("cpu")


if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Running


class _Passed(Record, frozen=True):
    device: str
    error: float
    portable_only: bool  # the compiled path did not match


def verified(
    run: Run, spec: EncoderSpec, folder: Path, precision: Dtype, device: "torch.device", load: "Callable[[], Running]"
) -> "Running":
    import torch

    from latentprep.encoders.trial import Trial, device_name, stop_compiling

    where, fingerprint = device_name(device), run.settings.made_with.encoders[spec.name].fingerprint
    # TF32 leaves the fingerprint as it is, but has a wider bound. So a pass with it says nothing of exact float32.
    tf32 = run.dataset.uses_tf32(spec, device.type)
    key = f"index/verified/{fingerprint}-{digest(where, str(torch.__version__))}{'-tf32' if tf32 else ''}.json"
    try:
        passed = _Passed.load(run.store, key)
    except (Missing, DataError):
        trial, encoder = Trial(spec, folder, precision, device, long=False, tf32=tf32), load()
        error = trial.error(encoder)
        if fell_back := error > trial.bound and stop_compiling(encoder):
            error = trial.error(encoder)
        if error > trial.bound:
            raise RunFailed(mismatch(spec.name, "TF32" if tf32 else precision, where, error, trial.bound)) from None
        passed = _Passed(device=where, error=error, portable_only=fell_back)
        run.store.write(key, passed.dump())
        run.progress.tell(f"{spec.name} matches the reference code on {where}: relative error {error:.1e}.")
    else:
        encoder = load()
    if passed.portable_only:
        stop_compiling(encoder)
        run.progress.tell(f"{spec.name} runs uncompiled, which is slower: compiled, it did not match on {where}.")
    return encoder


def mismatch(encoder: str, precision: str, device: str, error: float, bound: float) -> str:
    found = (
        "gives NaN, infinity or a wrong shape" if error == float("inf") else f"is off by {error:.1e}, over {bound:g}"
    )
    advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{encoder}: float32}}`."
    return f"Against the reference code, {encoder} in {precision} on {device} {found}. {advice}"
