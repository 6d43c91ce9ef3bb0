"""The same small source for any recipe: three captioned files."""

import numpy as np

from latentprep.recipes import get_recipe
from latentprep.recipes.still import StillRecipe
from latentprep.recipes.video import VideoRecipe
from tests.support.clips import noise, write_clip_with_sound
from tests.support.image_project import write_image


def with_recipe(project, recipe, checkpoint):
    project.set(recipe=recipe, checkpoint=str(checkpoint))
    chosen = get_recipe(recipe)
    if isinstance(chosen, VideoRecipe) and chosen.side_multiple == 16:
        return project.add_three()
    for name in "abc":
        project.caption(name, f"A picture of {name}.")
        if isinstance(chosen, VideoRecipe):
            sound = np.random.default_rng(ord(name)).uniform(-1, 1, (2, 6000)).astype(np.float32)
            write_clip_with_sound(project.source / f"{name}.mov", noise(name, 9, 64, 32), sound, 16_000)
        else:
            write_image(project.source / f"{name}.png", (300, 200))
    if isinstance(chosen, VideoRecipe):
        return project.set(video={"sizes": ["64x32"], "frames": [9], "fps": 24})
    return project.set(video=None, image={"sizes": ["48x32"]} if isinstance(chosen, StillRecipe) else None)
