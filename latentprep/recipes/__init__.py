"""One folder for each model family. The rest of latentprep sees only the `Recipe` that a folder exports."""

from pkgutil import resolve_name

from latentprep.columns import Columns
from latentprep.errors import SettingsError
from latentprep.recipes import hunyuan_image_3, hunyuan_video_15
from latentprep.recipes.spec import Recipe, Rows

RECIPES = {recipe.name: recipe for recipe in [hunyuan_video_15.RECIPE, hunyuan_image_3.RECIPE]}
DEFAULT_RECIPE = hunyuan_video_15.RECIPE.name


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]


def rows_of(columns: Columns) -> Rows:
    rows: Rows = resolve_name(get_recipe(columns.recipe).rows)(columns)
    return rows
