"""Every encoder that has weights, and small inputs for it."""

import math
from pkgutil import resolve_name

import pytest

from latentprep.encoders.spec import SoundInput
from latentprep.encoders.trial import outputs, trial_clip
from latentprep.recipes import RECIPES
from latentprep.recipes.video import VideoRecipe

_RECIPE_OF = {id(spec): recipe.name for recipe in reversed(RECIPES.values()) for spec in recipe.encoders}
# An encoder that recipes share comes once.
ENCODERS = [
    pytest.param(recipe.name, spec, id=f"{recipe.name}-{spec.name}")
    for recipe in RECIPES.values()
    for spec in recipe.encoders
    if spec.precision and _RECIPE_OF[id(spec)] == recipe.name
]
TRANSFORMERS = [each for each in ENCODERS if each.values[1].name not in ("vae", "condition", "audio_vae")]


def results(spec, encoder, inputs):
    """All the outputs for all the inputs, in one list."""
    return [tensor for result in outputs(encoder, inputs) for tensor in spec.tensors(result)]


def small_inputs(spec, frames=9):
    """An encoder that takes stills, or has longer steps, gets a size and a length that it can take."""
    if isinstance(spec.reads, SoundInput):
        return resolve_name(spec.reference.inputs)(False, None)
    if not spec.reads_files:
        return ['Text "OPEN". ', 'Text "A longer one". ']
    recipe = RECIPES[_RECIPE_OF[id(spec)]]
    count = {4: frames, 8: 4 * frames - 3}[recipe.frame_step] if isinstance(recipe, VideoRecipe) else 1
    multiple = getattr(recipe, "side_multiple", 16)
    return [trial_clip(*(math.ceil(side / multiple) * multiple for side in (48, 32)), count)]
