from functools import cache

import pytest

from latentprep.recipes import get_recipe
from latentprep.recipes.video import VideoRecipe
from tests.support.image_project import write_image
from tests.support.project import Project
from tests.support.recipes import with_recipe


@pytest.fixture(scope="session")
def published_as(tmp_path_factory, tiny_checkpoints):
    """Call with a recipe's name. A video recipe gets three clips and a tall still. Tests must not change it."""

    @cache
    def publish(recipe):
        project = with_recipe(Project(tmp_path_factory.mktemp("rows"), None), recipe, tiny_checkpoints(recipe))
        if isinstance(get_recipe(recipe), VideoRecipe):
            write_image(project.source / "still.png", (64, 96))
            project.set(image={"sizes": ["64x96"]}).caption("still", "A still.")
        project.run()
        project.checkpoint = tiny_checkpoints(recipe)
        return project

    return publish
