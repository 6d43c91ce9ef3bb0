"""Gathers some samples' frames as the VAE will get them, and what their stored latents decode to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pkgutil import resolve_name
from typing import Any

import numpy as np

from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.devices import claim_device
from latentprep.media.windows import Excerpt
from latentprep.preview.sheet import Strip
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.held import FeatureReader
from latentprep.schema.errors import RunFailed, SettingsError
from latentprep.schema.progress import Progress, Stopwatch
from latentprep.schema.samples import Sample
from latentprep.schema.tensors import DTYPES
from latentprep.sources.composition import DatasetFiles
from latentprep.sources.planned_file import PlannedFile
from latentprep.store.scratch import Scratch, packed, unpacked


def choose(samples: Iterable[Sample], count: int, pattern: str) -> list[Sample]:
    """Picks samples whose file matches the pattern, evenly spread over the buckets' rows."""
    matching = (each for each in samples if pattern == each.file_name or fnmatchcase(each.file_name, pattern))
    db = Scratch("CREATE TABLE samples (bucket, file_name, start, sample)")
    rows = ((sample.bucket, sample.file_name, sample.start, packed(sample)) for sample in matching)
    db.run_for_each("INSERT INTO samples VALUES (?, ?, ?, ?)", rows)
    if not (total := db.value("SELECT count(*) FROM samples")):
        raise SettingsError(f"No accepted file's name matches {pattern!r}. `latentprep plan --all` lists them.")
    chosen = set(np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist())
    in_order = db.rows("SELECT sample FROM samples ORDER BY bucket, file_name, start, rowid")
    return [unpacked(Sample, cell) for number, (cell,) in enumerate(in_order) if number in chosen]


@dataclass
class Previewer:
    dataset: Dataset
    checkpoint: Checkpoint
    files: DatasetFiles
    features: FeatureReader
    progress: Progress

    def strips(self, samples: Sequence[Sample], decode: bool) -> Iterator[Strip]:
        if samples[0].imported and not decode:
            raise SettingsError("An imported dataset has no videos. Use --decode to see its latents.")
        recipe = self.dataset.recipe
        planner = recipe.planner(self.dataset, self.checkpoint)
        self.progress.expect("preview", len(samples))
        with ExitStack() as claims:
            decoded = self._decoder(samples, claims) if decode else None
            for sample in samples:
                inputs = {} if sample.imported else planner.inputs(sample, {})
                given = [inputs[slot] for slot in recipe.pictured(inputs)]
                clips = [self._frames(excerpt) for excerpt in given if isinstance(excerpt, Excerpt)]
                yield Strip.of(sample, clips + ([decoded(sample)] if decoded else []))
                self.progress.advance("preview")

    def _frames(self, excerpt: Excerpt) -> Any:
        """Gives the frames, or a sentence on why there are none."""
        name, sha256, window, _ = excerpt
        with closing(PlannedFile(self.files, name, sha256, self.dataset.decode_timeout, Stopwatch())) as file:
            outcome = file.read(window)
        return str(outcome) if isinstance(outcome, Exception) else outcome

    def _decoder(self, samples: Sequence[Sample], claims: ExitStack) -> Callable[[Sample], Any]:
        spec = self.dataset.recipe.encoders[0]
        if spec.decoder is None:
            raise SettingsError(f"--decode: latentprep has no decoder for {self.dataset.recipe_name}.")
        stored = {sample.id for sample in samples if self.features.has(sample.features[spec.name])}
        if not stored:
            raise RunFailed("None of these samples has a stored latent yet. Use `latentprep run` first.")
        folder = self.checkpoint.fetch(spec)
        device = claim_device(self.dataset.device_of(spec.name), spec.name, claims, self.progress.tell)
        precision = self.dataset.precision_of(spec) if device.type == "cuda" else None  # a CPU's float16 is slow
        with self.checkpoint.loading(spec):
            decode = resolve_name(spec.decoder)(folder, DTYPES[precision or "float32"], device)
        return lambda s: decode(self.features.read(s.features[spec.name])) if s.id in stored else "Not encoded yet."
