"""The model families. The rest of latentprep sees only the `Recipe` that `get_recipe` gives."""

from dataclasses import replace
from pkgutil import resolve_name

from latentprep.encoders import catalog
from latentprep.formats import Rows
from latentprep.media.windows import aspect_buckets
from latentprep.recipes.hunyuan_image_3 import ImageRecipe
from latentprep.recipes.recipe import Recipe
from latentprep.recipes.video import VideoRecipe
from latentprep.schema.columns import Columns
from latentprep.schema.errors import SettingsError

HUNYUAN_VIDEO = VideoRecipe(
    name="hunyuan-video-1.5",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v",
    encoders=(catalog.HUNYUAN_VIDEO_VAE, catalog.QWEN, catalog.BYT5),
    size_presets={"480p": aspect_buckets(640), "720p": aspect_buckets(960)},
    frames=(121, 81, 49),
    fps=24.0,
    side_multiple=16,
    frame_step=4,
    tiny_checkpoint=f"{__name__}.tiny.pipelines:hunyuan_video",
)

HUNYUAN_VIDEO_I2V = replace(
    HUNYUAN_VIDEO,
    name="hunyuan-video-1.5-i2v",
    checkpoint="hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_i2v",
    encoders=(*HUNYUAN_VIDEO.encoders, catalog.SIGLIP),
    first_frame_column=True,
    tiny_checkpoint=f"{__name__}.tiny.pipelines:hunyuan_video_i2v",
)

WAN = VideoRecipe(
    name="wan-2.1",
    checkpoint="Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
    encoders=(catalog.WAN_VAE, catalog.UMT5),
    size_presets={"480p": ((832, 480), (480, 832)), "720p": ((1280, 720), (720, 1280))},
    frames=(81,),
    fps=16.0,
    side_multiple=16,  # the transformer's patch is two latent pixels
    frame_step=4,
    tiny_checkpoint=f"{__name__}.tiny.pipelines:wan",
)

HUNYUAN_IMAGE = ImageRecipe(
    name="hunyuan-image-3",
    checkpoint="tencent/HunyuanImage-3.0-Instruct",
    encoders=(catalog.HUNYUAN_IMAGE_VAE, catalog.HUNYUAN_IMAGE_PATCHES, catalog.HUNYUAN_IMAGE_TOKENS),
    tiny_checkpoint=f"{__name__}.tiny.hunyuan_image_3:write",
)

RECIPES: dict[str, Recipe] = {each.name: each for each in (HUNYUAN_VIDEO, HUNYUAN_VIDEO_I2V, WAN, HUNYUAN_IMAGE)}
DEFAULT_RECIPE = HUNYUAN_VIDEO.name


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]


def rows_of(columns: Columns) -> Rows:
    """What builds and checks the rows that have these columns."""
    recipe = get_recipe(columns.recipe)
    rows: Rows = resolve_name(recipe.rows)(columns, recipe.encoders)
    return rows
