"""The short comparison with the reference code, made once for each fingerprint and kind of device."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.columns import Dtype
from latentprep.errors import DataError, Missing, RunFailed
from latentprep.hashing import digest
from latentprep.recipes.spec import Encoder, EncoderSpec
from latentprep.steps.run import Run
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch


class _Passed(Record, frozen=True):
    device: str
    error: float
    portable_only: bool  # the compiled path did not match


def verified(
    run: Run, spec: EncoderSpec, folder: Path, precision: Dtype, device: "torch.device", load: Callable[[], Encoder]
) -> Encoder:
    import torch

    from latentprep.checks.encoders import Trial, device_name, stop_compiling

    where, fingerprint = device_name(device), run.settings.made_with.encoders[spec.name].fingerprint
    key = f"index/verified/{fingerprint}-{digest(where, str(torch.__version__))}.json"
    try:
        passed = _Passed.load(run.store, key)
    except (Missing, DataError):
        trial, encoder = Trial(spec, folder, precision, device, long=False), load()
        error = trial.error(encoder)
        if fell_back := error > trial.bound and stop_compiling(encoder):
            error = trial.error(encoder)
        if error > trial.bound:
            raise RunFailed(mismatch(spec.name, precision, where, error, trial.bound)) from None
        passed = _Passed(device=where, error=error, portable_only=fell_back)
        run.store.write(key, passed.dump())
        run.progress.tell(f"{spec.name} matches the reference code on {where}: relative error {error:.1e}.")
    else:
        encoder = load()
    if passed.portable_only:
        stop_compiling(encoder)
        run.progress.tell(f"{spec.name} runs uncompiled, which is slower: compiled, it did not match on {where}.")
    return encoder


def mismatch(encoder: str, precision: Dtype, device: str, error: float, bound: float) -> str:
    found = (
        "gives NaN, infinity or a wrong shape" if error == float("inf") else f"is off by {error:.1e}, over {bound:g}"
    )
    advice = "Check the checkpoint." if precision == "float32" else f"Try `precision: {{{encoder}: float32}}`."
    return f"Against the reference code, {encoder} in {precision} on {device} {found}. {advice}"
