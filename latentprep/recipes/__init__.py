"""One folder for each model family. The rest of latentprep sees only the `Recipe` that a folder exports."""

from pkgutil import resolve_name

from latentprep.recipes import hunyuan_image_3, hunyuan_video_15, hunyuan_video_15_i2v, wan_21
from latentprep.recipes.recipe import Recipe, Rows
from latentprep.schema.columns import Columns
from latentprep.schema.errors import SettingsError

_FOLDERS = (hunyuan_video_15, hunyuan_video_15_i2v, wan_21, hunyuan_image_3)
RECIPES: dict[str, Recipe] = {folder.RECIPE.name: folder.RECIPE for folder in _FOLDERS}
DEFAULT_RECIPE = hunyuan_video_15.RECIPE.name


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]


def rows_of(columns: Columns) -> Rows:
    rows: Rows = resolve_name(get_recipe(columns.recipe).rows)(columns)
    return rows
