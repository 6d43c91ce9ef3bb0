"""Clips and captions -> samples in buckets, and what each encoder is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING

from latentprep.encoders.files import Config
from latentprep.media.windows import Window, consecutive, nearest_size, too_short
from latentprep.recipes.recipe import EncoderSpec, Inputs, Pixels, Recipe, VideoRules
from latentprep.schema.columns import (
    FIRST_FRAME,
    ITEM_SIZE,
    T2V,
    Columns,
    FixedShape,
    Latents,
    LatentShape,
    Shape,
    TokenShape,
)
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import Sample, input_of, sample_id

if TYPE_CHECKING:
    from latentprep.config.dataset_file import Dataset
    from latentprep.encoders.checkpoint import Checkpoint

MAX_WINDOWS = 100_000  # of one input: more come from a wrong timestamp, not from footage


@dataclass(frozen=True, kw_only=True)
class ColumnEncoder(EncoderSpec):
    """An encoder whose output is one column as it is."""

    shape: Callable[[Config], Shape]
    first_frame_only: bool = False
    bytes_per_token: float = 1.0  # only to estimate a dataset's size


class ClipPlanner:
    def __init__(self, dataset: "Dataset", checkpoint: "Checkpoint") -> None:
        self._dataset, self._checkpoint = dataset, checkpoint
        self._encoders = [spec for spec in dataset.recipe.encoders if isinstance(spec, ColumnEncoder)]
        self._lengths, self._fps, sizes = dataset.frames, dataset.fps, dataset.sizes
        self._size_for = cache(lambda width, height: nearest_size(sizes, width, height))

    @cached_property
    def columns(self) -> Columns:
        recipe, shapes = self._dataset.recipe, {spec.column: self._shape(spec) for spec in self._encoders}
        return Columns(recipe=recipe.name, layout=recipe.layout, dtype=self._dataset.storage_dtype, shapes=shapes)

    def _shape(self, spec: ColumnEncoder) -> Shape:
        part = self._checkpoint.parts[spec.name]
        try:
            return spec.shape(part.config)
        except KeyError as error:
            where = f"{self._checkpoint.location}/{part.config_files[0]}"
            raise SettingsError(f"{where} has no {error}. Is this the recipe's model?") from None

    @property
    def latents(self) -> Latents:
        config = self._checkpoint.parts[self._encoders[0].name].config
        return Latents(
            posterior="mean",
            scaled=False,
            scaling_factor=config.get("scaling_factor", 1.0),
            mean=config.get("latents_mean"),
            std=config.get("latents_std"),
        )

    def fit(self, given: Sample) -> list[Sample]:
        width, height = self._size_for(given.file_width, given.file_height)
        windows = self._windows(given) if given.file_duration else [(given.span_start, 1)]
        kind = "video" if given.file_duration else "image"
        fitted = replace(given, media_type=kind, width=width, height=height, fps=self._fps)
        return [
            replace(fitted, id=sample_id(*input_of(given), start), start=start, num_frames=count)
            for start, count in windows
        ]

    def _windows(self, given: Sample) -> list[tuple[float, int]]:
        """Each one's start and length."""
        if given.span_start >= given.file_duration:
            detail = f"It starts at {given.span_start:g} s, but the file is {given.file_duration:.2f} s long."
            raise Rejected("bad_time", f"{detail} Give times in seconds.")
        duration = min(given.span_end or given.file_duration, given.file_duration) - given.span_start
        most = MAX_WINDOWS + 1 if self._dataset.video.clips == "all" else 1
        found = list(islice(consecutive(self._lengths, self._fps, duration), most))
        if not found:
            raise too_short(min(self._lengths), self._fps, duration, given.file_fps)
        if len(found) > MAX_WINDOWS:
            raise Rejected(
                "too_large", f"Its {duration:,.0f} s give over {MAX_WINDOWS:,} windows. Give start and end times."
            )
        return [(round(given.span_start + first / self._fps, 6), count) for first, count in found]

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        inputs: Inputs = {}
        for spec in self._encoders:
            if spec.reads_pixels:
                frames = 1 if spec.first_frame_only else sample.num_frames
                window = Window(sample.start, frames, sample.fps, sample.width, sample.height)
                inputs[spec.name] = Pixels(sample.file_name, sample.file_sha256, window)
            elif spec.caption_step is None or spec.name in derived:
                inputs[spec.name] = derived.get(spec.name, sample.caption)
        return inputs

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        values = 0
        for spec in self._encoders:
            match self.columns.shapes[spec.column], inputs.get(spec.name):
                case LatentShape() as shape, _:
                    values += math.prod(shape.of(sample.width, sample.height, sample.num_frames))
                case FixedShape(sizes=sizes), _:
                    values += math.prod(sizes)
                case TokenShape(width=width, max_tokens=most), str(text):
                    values += min(math.ceil(len(text.encode()) / spec.bytes_per_token), most) * width
        return values * ITEM_SIZE[self.columns.dtype] + self.derived_bytes(sample)

    def derived_bytes(self, sample: Sample) -> int:
        latent = self.columns.shapes["vae_latent"]
        if FIRST_FRAME not in self.columns.layout or not isinstance(latent, LatentShape):
            return 0
        return math.prod(latent.of(sample.width, sample.height, 1)) * ITEM_SIZE[self.columns.dtype]


def video_recipe(
    name: str,
    *,
    checkpoint: str,
    encoders: tuple[ColumnEncoder, ...],
    video: VideoRules,
    tiny_checkpoint: str,
) -> Recipe:
    return Recipe(
        name=name,
        checkpoint=checkpoint,
        encoders=encoders,
        layout=(*T2V, *(spec.column for spec in encoders if spec.column not in T2V)),
        planner=ClipPlanner,
        rows="latentprep.formats.fastvideo.rows:VideoRows",
        collator="latentprep.formats.fastvideo.collator",
        tiny_checkpoint=tiny_checkpoint,
        bucket_words="width x height x frames",
        video=video,
        importable=T2V,
    )
