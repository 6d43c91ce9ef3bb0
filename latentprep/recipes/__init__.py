"""One folder for each model family. The rest of latentprep sees only the `Recipe` that a folder exports."""

from latentprep.errors import SettingsError
from latentprep.recipes import hunyuan_video_15
from latentprep.recipes.spec import Recipe

RECIPES = {recipe.name: recipe for recipe in [hunyuan_video_15.RECIPE]}
DEFAULT_RECIPE = hunyuan_video_15.RECIPE.name


def get_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise SettingsError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]
