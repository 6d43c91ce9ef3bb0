"""`latentprep preview`: some samples' frames as the VAE will get them, and what their stored latents decode to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any

import numpy as np

from latentprep.pipeline.model import claim_device, load_errors
from latentprep.pipeline.run import Run
from latentprep.preview.sheet import Strip
from latentprep.recipes.recipe import Pixels
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.schema.samples import Sample
from latentprep.schema.timing import Stopwatch
from latentprep.sources.planned_file import PlannedFile


def choose(run: Run, count: int, pattern: str) -> list[Sample]:
    """Evenly spread over the buckets' rows."""
    samples = [
        s for s in run.load_table("plan/samples", Sample) if pattern == s.file_name or fnmatchcase(s.file_name, pattern)
    ]
    if not samples:
        raise SettingsError(f"No accepted file's name matches {pattern!r}. `latentprep plan --all` lists them.")
    samples.sort(key=lambda sample: (sample.bucket, sample.file_name, sample.start))
    return [samples[index] for index in np.linspace(0, len(samples) - 1, min(count, len(samples))).round().astype(int)]


def strips(run: Run, samples: Sequence[Sample], decode: bool) -> Iterator[Strip]:
    imported = bool(run.settings.columns.imported)
    if imported and not decode:
        raise SettingsError("An imported dataset has no videos. Use --decode to see its latents.")
    run.progress.expect("preview", len(samples))
    with ExitStack() as claims:
        decoded = _decoder(run, samples, claims) if decode else None
        for sample in samples:
            inputs = {} if imported else run.planner.inputs(sample, {})
            given = [inputs[slot] for slot in run.dataset.recipe.pictured(inputs)]
            clips = [_frames(run, pixels) for pixels in given if isinstance(pixels, Pixels)]
            yield Strip.of(sample, clips + ([decoded(sample)] if decoded else []))
            run.progress.advance("preview")


def _frames(run: Run, pixels: Pixels) -> Any:
    """Or why there are none."""
    with closing(PlannedFile(run, pixels.file_name, pixels.file_sha256, Stopwatch())) as file:
        outcome = file.read(pixels.window)
    return str(outcome) or "The file has just changed." if isinstance(outcome, Exception) else outcome


def _decoder(run: Run, samples: Sequence[Sample], claims: ExitStack) -> Callable[[Sample], Any]:
    from latentprep.schema.tensors import DTYPES

    spec, checkpoint = run.dataset.recipe.encoders[0], run.settings.checkpoint
    if spec.decoder is None:
        raise SettingsError(f"--decode: latentprep has no decoder for {run.dataset.recipe_name}.")
    stored = {sample.id for sample in samples if run.features.has(sample.features[spec.name])}
    if not stored:
        raise RunFailed("None of these samples has a stored latent yet. Use `latentprep run` first.")
    folder, device = checkpoint.fetch(spec), claim_device(run.dataset, spec.name, claims, run.progress)
    precision = run.dataset.precision_of(spec) if device.type == "cuda" else None  # a CPU's float16 is slow
    with load_errors(checkpoint, spec):
        decode = resolve_name(spec.decoder)(folder, DTYPES[precision or "float32"], device)
    return lambda s: decode(run.features.read(s.features[spec.name])) if s.id in stored else "Not encoded yet."
