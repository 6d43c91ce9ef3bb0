"""The short comparison with the reference code, made once for each fingerprint and kind of device."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.columns import Dtype
from latentprep.errors import DataError, Missing, RunFailed
from latentprep.hashing import digest
from latentprep.recipes.spec import EncoderSpec
from latentprep.steps.run import Run
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

    from latentprep.recipes.running import Running


class _Passed(Record, frozen=True):
    device: str
    error: float
    portable_only: bool  # the compiled path did not match


def verified(
    run: Run, spec: EncoderSpec, folder: Path, precision: Dtype, device: "torch.device", load: "Callable[[], Running]"
) -> "Running":
    import torch

    from latentprep.checks.encoders import Trial, device_name, stop_compiling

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
