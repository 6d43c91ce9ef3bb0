"""The same small source for any recipe: three captioned files."""

from latentprep.recipes import get_recipe
from latentprep.recipes.video import VideoRecipe
from tests.support.image_project import write_image


def with_recipe(project, recipe, checkpoint):
    project.set(recipe=recipe, checkpoint=str(checkpoint))
    if isinstance(get_recipe(recipe), VideoRecipe):
        return project.add_three()
    for name in "abc":
        write_image(project.source / f"{name}.png", (300, 200))
        project.caption(name, f"A picture of {name}.")
    return project.set(video=None)
