"""What the video models share: the rules of a dataset file's `video`, and cutting clips into windows and buckets."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from latentprep.config.dataset_file import DatasetFile, Video
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.spec import FramesInput, SoundInput, TextInput
from latentprep.formats.fastvideo import FIRST_FRAME, T2V, T2V_TENSORS
from latentprep.media.windows import Excerpt, Size, SoundWindow, Window, consecutive, nearest_size, too_short
from latentprep.recipes.recipe import Inputs, Recipe
from latentprep.schema.columns import ITEM_SIZE, Columns, FixedShape, LatentShape, TokenShape, VideoUsed
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample, input_of, sample_id

MAX_SIDE = 4096
MAX_WINDOWS = 100_000  # of one input: more come from a wrong timestamp, not from footage

_STARTER = """\
video:
  sizes: {presets[0]}  # {all_presets}, or a list of width x height such as [512x288, 288x512]
  frames: {frames}  # each clip gets the longest that it fills
  fps: {fps:g}
  clips: first  # or all: consecutive windows of each video
"""


@dataclass(frozen=True, kw_only=True)
class VideoRecipe(Recipe):
    """A model whose rows are in FastVideo's schema. The fields are the defaults and limits of `video`."""

    size_presets: Mapping[str, tuple[Size, ...]]  # the first is the default
    frames: tuple[int, ...]
    fps: float
    side_multiple: int
    frame_step: int  # a clip has frame_step * k + fewest_frames frames
    fewest_frames: int = 1
    first_frame_column: bool = False  # whether rows repeat the latent's first frame, as image to video wants

    rows = "latentprep.formats.fastvideo.rows:VideoRows"
    collator = "latentprep.formats.fastvideo.collator"
    importer = "latentprep.formats.fastvideo.importer:Importer"
    bucket_words = "width x height x frames"
    file_noun = "clip"

    @property
    def layout(self) -> tuple[str, ...]:
        made = [output.column for output in self.outputs] + [FIRST_FRAME] * self.first_frame_column
        stock = [column for column in T2V if column in made or column not in T2V_TENSORS]
        return tuple(dict.fromkeys(stock + made))

    @property
    def importable(self) -> tuple[str, ...]:
        alone = {spec.outputs[0].column for spec in self.encoders if len(spec.outputs) == 1}
        return T2V_TENSORS if alone.issuperset(T2V_TENSORS) else ()

    def with_defaults(self, given: Video) -> VideoUsed:
        sizes = given.sizes or tuple(self.size_presets)[:1]
        return VideoUsed(sizes=sizes, frames=given.frames or self.frames, fps=given.fps or self.fps, clips=given.clips)

    def sizes_named(self, name: str) -> tuple[Size, ...]:
        """The sizes that a preset's name, or a size such as 848x480, stands for. It is empty for anything else."""
        sides = re.fullmatch(r"([1-9]\d*) ?[xX] ?([1-9]\d*)", name)
        return ((int(sides[1]), int(sides[2])),) if sides else self.size_presets.get(name, ())

    def problems(self, file: DatasetFile) -> Iterator[str]:
        video = self.with_defaults(file.video)
        side, step, fewest = self.side_multiple, self.frame_step, self.fewest_frames
        for name in video.sizes:
            if not (sizes := self.sizes_named(name)):
                yield f"video.sizes: {name!r} is not {', '.join(self.size_presets)} or a size such as 848x480."
            for width, height in sizes:
                if width % side or height % side or max(width, height) > MAX_SIDE:
                    yield f"video.sizes: the sides of {width}x{height} must be multiples of {side}, up to {MAX_SIDE}."
        for count in video.frames:
            if count < fewest or (count - fewest) % step:
                below = max(fewest, count - (count - fewest) % step)
                yield f"video.frames: {count} is not {step}k+{fewest}, as the VAE needs. Use {below} or {below + step}."
        if file.options:
            yield f"options: {self.name} has none. Remove them."

    def planner(self, file: DatasetFile, checkpoint: Checkpoint) -> "ClipPlanner":
        return ClipPlanner(self, file, checkpoint)

    def starter_settings(self) -> str:
        presets = list(self.size_presets)
        return _STARTER.format(presets=presets, all_presets=", ".join(presets), frames=list(self.frames), fps=self.fps)


class ClipPlanner:
    def __init__(self, recipe: VideoRecipe, file: DatasetFile, checkpoint: Checkpoint) -> None:
        self._recipe, self._rules = recipe, recipe.with_defaults(file.video)
        self.video: VideoUsed | None = self._rules
        sizes = [size for name in self._rules.sizes for size in recipe.sizes_named(name)]
        self._size_for = cache(lambda width, height: nearest_size(sizes, width, height))
        shapes = {
            output.column: checkpoint.from_config(spec, output.shape)
            for spec in recipe.encoders
            for output in spec.outputs
            if output.shape
        }
        self.columns = Columns(recipe=recipe.name, layout=recipe.layout, dtype=file.storage_dtype, shapes=shapes)

    def fit(self, given: Sample) -> list[Sample]:
        width, height = self._size_for(given.file_width, given.file_height)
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

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        inputs: Inputs = {}
        for spec in self._recipe.encoders:
            reads = spec.reads
            if isinstance(reads, FramesInput):
                frames = 1 if reads.first_only else sample.num_frames
                window = Window(sample.start, frames, sample.fps, sample.width, sample.height)
                inputs[spec.name] = Excerpt(sample.file_name, sample.file_sha256, window, sample.file_treatments)
            elif isinstance(reads, SoundInput):
                length = round(sample.num_frames / sample.fps * reads.rate)
                sound = SoundWindow(sample.start, length, reads.rate, reads.channels)
                inputs[spec.name] = Excerpt(sample.file_name, sample.file_sha256, sound, sample.file_treatments)
            elif reads.caption_step is None or spec.name in derived:
                inputs[spec.name] = derived.get(spec.name, sample.caption)
        return inputs

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        values = 0
        for spec in self._recipe.encoders:
            for output in spec.outputs:
                match self.columns.shapes[output.column], spec.reads, inputs.get(spec.name):
                    case LatentShape() as shape, _, _:
                        values += math.prod(shape.of(sample.width, sample.height, sample.num_frames))
                    case FixedShape(sizes=sizes), _, _:  # an axis of any length is taken to follow the frames
                        values += math.prod(size or sample.num_frames for size in sizes)
                    case TokenShape() as shape, TextInput() as reads, str(text):
                        tokens = math.ceil(len(text.encode()) / reads.bytes_per_token)
                        values += min(tokens, shape.max_tokens) * math.prod(shape.token)
        return values * ITEM_SIZE[self.columns.dtype] + self.derived_bytes(sample)

    def derived_bytes(self, sample: Sample) -> int:
        if not self._recipe.first_frame_column:
            return 0
        latent = self.columns.shapes[self._recipe.outputs[0].column]
        assert isinstance(latent, LatentShape), "only a latent has a first frame"
        return math.prod(latent.of(sample.width, sample.height, 1)) * ITEM_SIZE[self.columns.dtype]
