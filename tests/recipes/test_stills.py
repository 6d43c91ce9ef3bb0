"""The sizes of stills, in the image recipes and beside clips."""

import pytest

from latentprep.schema.errors import SettingsError
from tests.support.image_project import write_image


@pytest.fixture
def project(project, tiny_checkpoints):
    return project.set(recipe="z-image", checkpoint=str(tiny_checkpoints("z-image")), video=None)


def add_still(project, name, size):
    write_image(project.source / f"{name}.png", size)
    project.caption(name, f"A picture of {name}.")


def test_by_default_a_still_gets_the_nearest_shape_of_about_a_megapixel(project):
    for name, size in {"square": (90, 90), "photo": (150, 100), "wide": (160, 90), "tall": (90, 120)}.items():
        add_still(project, name, size)
    buckets = {each.file_name: each.bucket for each in project.attempt(dry_run=True).accepted}
    assert buckets == {
        "square.png": "1024x1024x1",
        "photo.png": "1216x832x1",
        "wide.png": "1344x768x1",
        "tall.png": "896x1152x1",
    }


def test_a_video_is_rejected_by_name_and_the_stills_are_built(project):
    add_still(project, "a", (60, 40))
    project.add("b")
    report = project.set(image={"sizes": ["48x32", "32x48"]}, max_rejected=0.5).run()
    assert [(each.file_name, each.reason) for each in report.rejected] == [("b.mp4", "not_an_image")]
    (row,) = project.rows().values()
    assert (row["media_type"], row["vae_latent_shape"]) == ("image", [16, 1, 4, 6])
    assert project.versions.get().settings()["image"] == "48x32, 32x48"


@pytest.mark.quick_models
def test_a_video_recipe_gives_only_its_stills_the_image_sizes(project, checkpoint):
    add_still(project, "a", (60, 40))
    project.add("b")
    project.set(recipe="hunyuan-video-1.5", checkpoint=str(checkpoint), video={"sizes": "48x32", "frames": 5})
    assert project.set(image={"sizes": "96x64"}).run().buckets == {"96x64x1": 1, "48x32x5": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"video": {"sizes": "512x512"}}, "video: z-image takes only stills.*image.sizes"),
        ({"image": {"sizes": 1024}}, "image.sizes: '1024' is not 1024px, 512px"),
        ({"image": {"sizes": ["1000x1000"]}}, "image.sizes: the sides of 1000x1000 must be multiples of 16"),
        ({"image": {"sizes": ["512x512"]}, "recipe": "hunyuan-image-3"}, "image: hunyuan-image-3 has the buckets"),
    ],
)
def test_wrong_sizes_are_refused_when_the_file_loads(project, settings, message):
    with pytest.raises(SettingsError, match=message):
        project.set(**settings).attempt(dry_run=True)


@pytest.mark.parametrize(
    ("recipe", "other"), [("z-image", "qwen-image"), ("qwen-image", "z-image"), ("z-image", "ltx-2")]
)
def test_another_familys_checkpoint_is_refused_before_any_work(project, tiny_checkpoints, recipe, other):
    add_still(project, "a", (60, 40))
    with pytest.raises(SettingsError, match=r"needs an AutoencoderKL|Is this the recipe's model"):
        project.set(recipe=recipe, checkpoint=str(tiny_checkpoints(other))).attempt(dry_run=True)
