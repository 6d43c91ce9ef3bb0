"""Every encoder that has weights, and small inputs for it."""

import pytest

from latentprep.encoders.trial import trial_clip
from latentprep.recipes import RECIPES

_RECIPE_OF = {id(spec): recipe.name for recipe in reversed(RECIPES.values()) for spec in recipe.encoders}
# An encoder that recipes share comes once.
ENCODERS = [
    pytest.param(recipe.name, spec, id=f"{recipe.name}-{spec.name}")
    for recipe in RECIPES.values()
    for spec in recipe.encoders
    if spec.precision and _RECIPE_OF[id(spec)] == recipe.name
]


def small_inputs(spec, frames=9):
    if spec.reads_files:
        return [trial_clip(48, 32, frames)]
    return ['Text "OPEN". ', 'Text "A longer one". ']
