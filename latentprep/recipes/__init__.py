"""The model families. The rest of latentprep sees only the `Recipe` that `get_recipe` gives.

Another package adds one with an entry point in the group `latentprep.recipes`, which names a `Recipe`.
"""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pkgutil import resolve_name

from latentprep.formats import Rows
from latentprep.recipes.families import BUILT_IN
from latentprep.recipes.families import HUNYUAN_IMAGE as HUNYUAN_IMAGE
from latentprep.recipes.families import HUNYUAN_VIDEO as HUNYUAN_VIDEO
from latentprep.recipes.families import WAN as WAN
from latentprep.recipes.recipe import Recipe
from latentprep.schema.columns import Columns
from latentprep.schema.errors import SettingsError

RECIPES: dict[str, Recipe] = {each.name: each for each in BUILT_IN}
DEFAULT_RECIPE = HUNYUAN_VIDEO.name


def get_recipe(name: str) -> Recipe:
    """Another package's recipe is imported only when it is asked for, so a broken one harms no other dataset."""
    return RECIPES.get(name) or _from_entry_point(name)


def added_recipes() -> Iterator[str]:
    """Names other packages' recipes. None can take the name of one of ours."""
    yield from sorted(_entry_points().names - RECIPES.keys())


def rows_of(columns: Columns) -> Rows:
    """What builds and checks the rows that have these columns."""
    recipe = get_recipe(columns.recipe)
    rows: Rows = resolve_name(recipe.rows)(columns, recipe.encoders)
    return rows


@cache
def _entry_points() -> EntryPoints:
    """Finding them opens a file in every installed package."""
    return entry_points(group="latentprep.recipes")


def _from_entry_point(name: str) -> Recipe:
    points = {point.value: point for point in _entry_points().select(name=name)}
    if not points:
        choices = ", ".join([*RECIPES, *added_recipes()])
        raise SettingsError(f"There is no recipe {name!r}. Choose from: {choices}. Or install the package that has it.")
    if len(points) > 1:
        raise SettingsError(f"The recipe {name!r} is both {' and '.join(sorted(points))}. Uninstall one of them.")
    target, point = points.popitem()
    try:
        recipe = point.load()
    except Exception as error:  # another package's code can raise anything
        raise SettingsError(f"The recipe {name!r} cannot be loaded from {target}: {error!r}") from error
    if not isinstance(recipe, Recipe) or recipe.name != name:
        raise SettingsError(f"The entry point {name} = {target} must name a Recipe whose name is {name!r}.")
    return recipe
