"""What the recipes share whose sample is one clip or still with one caption, in a row of FastVideo's schema."""

import math
import re
from abc import ABC
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from latentprep.config.dataset_file import DatasetFile
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.spec import FramesInput, SoundInput, TextInput
from latentprep.formats.fastvideo import T2V, T2V_TENSORS
from latentprep.media.windows import FROZEN, Excerpt, Size, SoundWindow, Window, nearest_size
from latentprep.recipes.recipe import Inputs, Recipe
from latentprep.schema.columns import ITEM_SIZE, Columns, FixedShape, LatentShape, SoundShape, TokenShape
from latentprep.schema.samples import Sample

MAX_SIDE = 4096


@dataclass(frozen=True, kw_only=True)
class CaptionedRecipe(Recipe, ABC):
    size_presets: Mapping[str, tuple[Size, ...]]  # the first is the default
    side_multiple: int

    rows = "latentprep.formats.fastvideo.rows:VideoRows"
    collator = "latentprep.formats.fastvideo.collator"
    bucket_words = "width x height x frames"

    @property
    def layout(self) -> tuple[str, ...]:
        made = [output.column for output in self.outputs]
        stock = [column for column in T2V if column in made or column not in T2V_TENSORS]
        return tuple(dict.fromkeys(stock + made))

    @property
    def default_sizes(self) -> tuple[str, ...]:
        return tuple(self.size_presets)[:1]

    def sizes_named(self, name: str) -> tuple[Size, ...]:
        """The sizes that a preset's name, or a size such as 848x480, stands for. It is empty for anything else."""
        sides = re.fullmatch(r"([1-9]\d*) ?[xX] ?([1-9]\d*)", name)
        return ((int(sides[1]), int(sides[2])),) if sides else self.size_presets.get(name, ())

    def size_chooser(self, names: Sequence[str]) -> Callable[[int, int], Size]:
        """Gives a function from a file's width and height to the nearest of the named sizes."""
        return cache(partial(nearest_size, [size for name in names for size in self.sizes_named(name)]))

    def problems(self, file: DatasetFile) -> Iterator[str]:
        yield from self._size_problems("video.sizes", file.video.sizes or ())
        yield from self._size_problems("image.sizes", file.image.sizes or ())
        if file.options:
            yield f"options: {self.name} has none. Remove them."

    def _size_problems(self, key: str, names: Sequence[str]) -> Iterator[str]:
        side = self.side_multiple
        for name in names:
            if not (sizes := self.sizes_named(name)):
                yield f"{key}: {name!r} is not {', '.join(self.size_presets)} or a size such as 832x480."
            for width, height in sizes:
                if width % side or height % side or max(width, height) > MAX_SIDE:
                    yield f"{key}: the sides of {width}x{height} must be multiples of {side}, up to {MAX_SIDE}."


class CaptionedPlanner:
    """Says what each encoder is given for a sample. A subclass fits inputs into buckets."""

    def __init__(self, recipe: CaptionedRecipe, file: DatasetFile, checkpoint: Checkpoint) -> None:
        self._encoders = recipe.encoders
        shapes = {
            output.column: checkpoint.from_config(spec, output.shape)
            for spec in recipe.encoders
            for output in spec.outputs
            if output.shape
        }
        self.columns = Columns(recipe=recipe.name, layout=recipe.layout, dtype=file.storage_dtype, shapes=shapes)

    def inputs(self, sample: Sample, derived: Mapping[str, str]) -> Inputs:
        inputs: Inputs = {}
        for spec in self._encoders:
            reads = spec.reads
            if not isinstance(reads, TextInput):
                window = _window(sample, reads)
                inputs[spec.name] = Excerpt(sample.file_name, sample.file_sha256, window, sample.file_treatments)
            elif reads.caption_step is None or spec.name in derived:
                inputs[spec.name] = derived.get(spec.name, sample.caption)
        return inputs

    def expected_bytes(self, sample: Sample, inputs: Inputs) -> int:
        values = 0
        for spec in (spec for spec in self._encoders if spec.name in inputs):
            for output in spec.outputs:
                match self.columns.shapes[output.column], spec.reads, inputs.get(spec.name):
                    case LatentShape() as shape, _, _:
                        values += math.prod(shape.of(sample.width, sample.height, sample.num_frames))
                    case SoundShape() as shape, _, _:
                        values += math.prod(shape.of(sample.num_frames, sample.fps))
                    case FixedShape(sizes=sizes), _, _:  # an axis of any length is taken to follow the frames
                        values += math.prod(size or sample.num_frames for size in sizes)
                    case TokenShape() as shape, TextInput() as reads, str(text):
                        tokens = reads.template_tokens + math.ceil(len(text.encode()) / reads.bytes_per_token)
                        values += min(tokens, shape.max_tokens) * math.prod(shape.token)
        return values * ITEM_SIZE[self.columns.dtype] + self.derived_bytes(sample)

    def derived_bytes(self, sample: Sample) -> int:
        return 0


def _window(sample: Sample, reads: FramesInput | SoundInput) -> Window | SoundWindow:
    if isinstance(reads, SoundInput):
        return SoundWindow(sample.start, round(sample.num_frames / sample.fps * reads.rate), reads.rate, reads.channels)
    count = 1 if reads.first_only else sample.num_frames
    fps = FROZEN if reads.frozen else sample.fps
    return Window(sample.start, count, fps, sample.width, sample.height, crop=sample.crop)
