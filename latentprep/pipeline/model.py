"""Loads the planned encoder, and no other, on a device of its own, and checks it against the reference code."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.encoders.devices import claim_device, usable_gpus
from latentprep.encoders.spec import EncoderSpec
from latentprep.media import DECODER_REVISION
from latentprep.pipeline.artifacts import Settings
from latentprep.pipeline.step import Reporter
from latentprep.schema.errors import DataError, Missing, RunFailed, SettingsError
from latentprep.schema.hashing import digest
from latentprep.store.backend import Backend
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

    from latentprep.encoders.running import Running

SAME_RELEASE = "Use an image, or install a latentprep, of the same release as the one that planned the run."
# Raise it when an encoder is rewritten and keeps its fingerprint. Checks that its earlier code passed are made again.
_CODE_REVISION = 2


class _Passed(Record, frozen=True):
    device: str
    error: float
    portable_only: bool  # the compiled path did not match


class Model:
    """Nothing is loaded until it is asked for, so a batch that an earlier attempt finished costs no load."""

    def __init__(self, settings: Settings, spec: EncoderSpec, store: Backend, reporter: Reporter) -> None:
        self._settings, self._spec, self._store, self._reporter = settings, spec, store, reporter
        self._used = settings.made_with.encoders[spec.name]
        self._claims = ExitStack()
        self._encoder: Running | None = None

    def loaded(self) -> "Running":
        self._encoder = self._encoder or self._load()
        return self._encoder

    def close(self) -> None:
        self._encoder = None  # first, so that the GPU is empty when it is given up
        self._claims.close()

    def _load(self) -> "Running":
        from latentprep.schema.tensors import DTYPES

        spec, checkpoint, precision = self._spec, self._settings.checkpoint, self._used.precision
        if checkpoint.fingerprint(spec, precision) != self._used.fingerprint:
            raise SettingsError(f"This worker's {spec.name} does not have the planned fingerprint. {SAME_RELEASE}")
        if spec.reads_files and self._settings.made_with.decoder_revision != DECODER_REVISION:
            raise SettingsError(f"This worker's video decoder is not the planned one. {SAME_RELEASE}")
        asked = self._settings.dataset.device_of(spec.name)
        usable_gpus(asked, spec.name)  # fails before any download
        folder = checkpoint.fetch(spec)  # before the claim, so that no GPU waits for a download
        device = claim_device(asked, spec.name, self._claims, self._reporter.tell)
        tf32 = self._settings.dataset.uses_tf32(spec, device.type)

        def load() -> "Running":
            encoder = spec.load(folder, DTYPES[precision or "float32"], device, tf32)
            checkpoint.require_unchanged(spec)  # after loading, which also catches files that were replaced meanwhile
            return encoder

        with checkpoint.loading(spec):
            if precision is None:
                return load()
            encoder = self._checked(load, folder, device, tf32)
        self._reporter.tell(f"Loaded {spec.name} on {device}, in {precision}{' with TF32' if tf32 else ''}.")
        return encoder

    def _checked(self, load: "Callable[[], Running]", folder: Path, device: "torch.device", tf32: bool) -> "Running":
        """Makes the short comparison with the reference, once for each fingerprint and kind of device."""
        import torch

        from latentprep.encoders.trial import Trial, device_name, stop_compiling

        assert self._used.precision
        name, where = self._spec.name, device_name(device)
        # TF32 leaves the fingerprint as it is, but has a wider bound. So a pass with it says nothing of exact float32.
        setup = digest(where, str(torch.__version__), _CODE_REVISION) + ("-tf32" if tf32 else "")
        key = f"index/verified/{self._used.fingerprint}-{setup}.json"
        try:
            passed = _Passed.load(self._store, key)
        except (Missing, DataError):
            trial, encoder = Trial(self._spec, folder, self._used.precision, device, long=False, tf32=tf32), load()
            error = trial.error(encoder)
            if fell_back := error > trial.bound and stop_compiling(encoder):
                error = trial.error(encoder)
            if problem := trial.mismatch(error):
                raise RunFailed(problem) from None
            passed = _Passed(device=where, error=error, portable_only=fell_back)
            self._store.write(key, passed.dump())
            self._reporter.tell(f"{name} matches the reference code on {where}: relative error {error:.1e}.")
        else:
            encoder = load()
        if passed.portable_only:
            stop_compiling(encoder)
            self._reporter.tell(f"{name} runs uncompiled, which is slower: compiled, it did not match on {where}.")
        return encoder
