"""What the video models share: the rules of a dataset file's `video`, and cutting clips into windows and buckets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from latentprep.config.dataset_file import DatasetFile
from latentprep.config.reading import Video
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.formats.fastvideo import FIRST_FRAME, T2V_TENSORS
from latentprep.media.windows import consecutive, too_short
from latentprep.recipes.captioned import CaptionedPlanner, CaptionedRecipe
from latentprep.schema.columns import ITEM_SIZE, LatentShape, VideoUsed
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample, input_of, sample_id

MAX_WINDOWS = 100_000  # of one input: more come from a wrong timestamp, not from footage

_STARTER = """\
video:
  sizes: {presets[0]}  # {all_presets}, or a list of width x height such as [512x288, 288x512]
  frames: {frames}  # each clip gets the longest that it fills. Any length of the form {step}k+1 will do
  fps: {fps:g}
  clips: first  # or all: consecutive windows of each video
# image: {{sizes: [1024x1024, 832x1216, 1216x832]}}  # for stills, which otherwise get video.sizes
"""


@dataclass(frozen=True, kw_only=True)
class VideoRecipe(CaptionedRecipe):
    """The fields are the defaults and limits of `video`."""

    frames: tuple[int, ...]
    fps: float
    frame_step: int  # a clip has frame_step * k + fewest_frames frames
    fewest_frames: int = 1
    first_frame_column: bool = False  # whether rows repeat the latent's first frame, as image to video wants

    importer = "latentprep.formats.fastvideo.importer:Importer"
    file_noun = "clip"

    @property
    def layout(self) -> tuple[str, ...]:
        return super().layout + (FIRST_FRAME,) * self.first_frame_column

    @property
    def importable(self) -> tuple[str, ...]:
        alone = {spec.outputs[0].column for spec in self.encoders if len(spec.outputs) == 1}
        return T2V_TENSORS if alone.issuperset(T2V_TENSORS) else ()

    def with_defaults(self, given: Video) -> VideoUsed:
        sizes = given.sizes or self.default_sizes
        return VideoUsed(sizes=sizes, frames=given.frames or self.frames, fps=given.fps or self.fps, clips=given.clips)

    def problems(self, file: DatasetFile) -> Iterator[str]:
        yield from super().problems(file)
        step, fewest = self.frame_step, self.fewest_frames
        for count in file.video.frames or ():
            if count < fewest or (count - fewest) % step:
                below = max(fewest, count - (count - fewest) % step)
                yield f"video.frames: {count} is not {step}k+{fewest}, as the VAE needs. Use {below} or {below + step}."

    def planner(self, file: DatasetFile, checkpoint: Checkpoint) -> "ClipPlanner":
        return ClipPlanner(self, file, checkpoint)

    def starter_settings(self) -> str:
        presets = list(self.size_presets)
        lengths = {"frames": list(self.frames), "step": self.frame_step, "fps": self.fps}
        return _STARTER.format(presets=presets, all_presets=", ".join(presets), **lengths)


class ClipPlanner(CaptionedPlanner):
    def __init__(self, recipe: VideoRecipe, file: DatasetFile, checkpoint: Checkpoint) -> None:
        super().__init__(recipe, file, checkpoint)
        self._recipe, self._rules = recipe, recipe.with_defaults(file.video)
        self.video: VideoUsed | None = self._rules
        self.image_sizes = file.image.sizes or ()
        self._clip_size = recipe.size_chooser(self._rules.sizes)
        self._still_size = recipe.size_chooser(self.image_sizes or self._rules.sizes)

    def fit(self, given: Sample) -> list[Sample]:
        size_for = self._clip_size if given.file_duration else self._still_size
        width, height = size_for(given.file_width, given.file_height)
        windows = self._windows(given) if given.file_duration else [(given.span_start, 1)]
        kind = "video" if given.file_duration else "image"
        fitted = replace(given, media_type=kind, width=width, height=height, fps=self._rules.fps)
        return [
            replace(fitted, id=sample_id(*input_of(given), start), start=start, num_frames=count)
            for start, count in windows
        ]

    def _windows(self, given: Sample) -> list[tuple[float, int]]:
        """Gives the start and the number of frames of each window that the input fills."""
        lengths, fps = self._rules.frames, self._rules.fps
        if given.span_start >= given.file_duration:
            detail = f"It starts at {given.span_start:g} s, but the file is {given.file_duration:.2f} s long."
            raise Rejected("bad_time", f"{detail} Give times in seconds.")
        duration = min(given.span_end or given.file_duration, given.file_duration) - given.span_start
        most = MAX_WINDOWS + 1 if self._rules.clips == "all" else 1
        found = list(islice(consecutive(lengths, fps, duration), most))
        if not found:
            raise too_short(min(lengths), fps, duration, given.file_fps)
        if len(found) > MAX_WINDOWS:
            raise Rejected(
                "too_large", f"Its {duration:,.0f} s give over {MAX_WINDOWS:,} windows. Give start and end times."
            )
        return [(round(given.span_start + first / fps, 6), count) for first, count in found]

    def derived_bytes(self, sample: Sample) -> int:
        if not self._recipe.first_frame_column:
            return 0
        latent = self.columns.shapes[self._recipe.outputs[0].column]
        assert isinstance(latent, LatentShape), "only a latent has a first frame"
        return math.prod(latent.of(sample.width, sample.height, 1)) * ITEM_SIZE[self.columns.dtype]
