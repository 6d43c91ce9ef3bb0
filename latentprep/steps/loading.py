"""Loading the planned encoder, and no other, on a device of its own."""

from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING

from latentprep import gpus
from latentprep.errors import SettingsError, StartAgain
from latentprep.media import DECODER_REVISION
from latentprep.recipes.spec import Encoder, EncoderSpec
from latentprep.steps.run import Run

if TYPE_CHECKING:
    import torch

SAME_RELEASE = "Use an image, or install a latentprep, of the same release as the one that planned the run."


def load_encoder(run: Run, spec: EncoderSpec, claims: ExitStack) -> Encoder:
    """Its GPU stays claimed until `claims` is closed."""
    from safetensors import SafetensorError

    from latentprep.tensors import DTYPES

    checkpoint, made_with = run.settings.checkpoint, run.settings.made_with
    used = made_with.encoders[spec.name]
    if used.precision is None or checkpoint.fingerprint(spec, used.precision) != used.fingerprint:
        raise SettingsError(f"This worker's {spec.name} does not have the planned fingerprint. {SAME_RELEASE}")
    if spec.reads_pixels and made_with.decoder_revision != DECODER_REVISION:
        raise SettingsError(f"This worker's video decoder is not the planned one. {SAME_RELEASE}")
    on_gpu = usable_gpus(run) > 0
    folder = checkpoint.fetch(spec)  # before the claim, so that no GPU waits for a download
    device = _device(run, on_gpu, claims)
    try:
        encoder = spec.load(folder, DTYPES[used.precision], device)
    except (SafetensorError, OSError, ValueError) as error:
        if not checkpoint.changed(spec):
            raise SettingsError(f"checkpoint: {spec.name} cannot be loaded from {folder}: {error}") from error
    # Checked after loading, which also catches files that were replaced meanwhile.
    if checkpoint.changed(spec):
        raise StartAgain(f"The files of {spec.name} in {folder} changed during the run.")
    run.progress.tell(f"Loaded {spec.name} on {device}, in {used.precision}.")
    return encoder


def usable_gpus(run: Run) -> int:
    wanted = run.dataset.encodes_on
    count = 0 if wanted == "cpu" else len(gpus.visible())
    if wanted == "cuda" and not count:
        raise SettingsError(
            "The dataset file asks for a GPU, by `device` or `runner`, but PyTorch finds no GPU here. "
            "Check the driver and that PyTorch is a CUDA build, or set `device: cpu`."
        )
    return count


def _device(run: Run, on_gpu: bool, claims: ExitStack) -> "torch.device":
    import torch

    tell_once = cache(run.progress.tell)

    def waiting() -> None:
        run.lease.hold()
        tell_once("Other encoders have every GPU here. Waiting for one.")

    return claims.enter_context(gpus.claim(waiting)) if on_gpu else torch.device("cpu")
