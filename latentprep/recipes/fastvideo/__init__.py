"""What the video models share: clips cut into buckets, and rows in FastVideo's parquet schema."""

from latentprep.columns import T2V
from latentprep.recipes.fastvideo.planner import ClipPlanner, ColumnEncoder
from latentprep.recipes.spec import Recipe, VideoRules

__all__ = ["ColumnEncoder", "video_recipe"]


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
        rows=f"{__name__}.rows:VideoRows",
        collator=f"{__name__}.collator",
        tiny_checkpoint=tiny_checkpoint,
        bucket_words="width x height x frames",
        video=video,
        importable=T2V,
    )
