"""What the text-to-image models share: each still gets the nearest of `image.sizes`, as a clip of one frame."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from latentprep.config.dataset_file import DatasetFile
from latentprep.config.reading import Video
from latentprep.encoders.checkpoint import Checkpoint
from latentprep.recipes.captioned import CaptionedPlanner, CaptionedRecipe
from latentprep.schema.columns import VideoUsed
from latentprep.schema.errors import Rejected
from latentprep.schema.samples import Sample

_FPS = 1.0  # FastVideo's schema has a rate and a duration in every row


@dataclass(frozen=True, kw_only=True)
class StillRecipe(CaptionedRecipe):
    """The fields are the defaults and limits of `image`."""

    file_noun = "image"

    def problems(self, file: DatasetFile) -> Iterator[str]:
        if file.video != Video():
            yield f"video: {self.name} takes only stills. Remove these settings, and give sizes in image.sizes."
        else:
            yield from super().problems(file)

    def planner(self, file: DatasetFile, checkpoint: Checkpoint) -> "StillPlanner":
        return StillPlanner(self, file, checkpoint)

    def starter_settings(self) -> str:
        choices = f"{', '.join(self.size_presets)}, or a list of width x height such as [1024x1024, 1216x832]"
        return f"image:\n  sizes: {self.default_sizes[0]}  # {choices}\n"


class StillPlanner(CaptionedPlanner):
    video: VideoUsed | None = None

    def __init__(self, recipe: StillRecipe, file: DatasetFile, checkpoint: Checkpoint) -> None:
        super().__init__(recipe, file, checkpoint)
        self.image_sizes = file.image.sizes or recipe.default_sizes
        self._size_for = recipe.size_chooser(self.image_sizes)

    def fit(self, given: Sample) -> list[Sample]:
        if given.file_duration:
            raise Rejected("not_an_image", "It is a video, and this model takes only still images.")
        width, height = self._size_for(given.file_width, given.file_height)
        return [replace(given, media_type="image", start=0.0, width=width, height=height, num_frames=1, fps=_FPS)]
