"""Wan, LTX-2, Qwen-Image and Z-Image from files to batches, against diffusers' own pipelines."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import latentprep
from latentprep.recipes import get_recipe
from latentprep.recipes.still import StillRecipe
from latentprep.recipes.tiny import ltx_2
from latentprep.schema.columns import tensor_names
from tests.support import pipelines, quick_models, reference
from tests.support.clips import noise, write_clip_with_sound
from tests.support.project import Project, tensor_of

PIPELINES = {
    "wan-2.1-i2v": partial(pipelines.Wan, condition=True),
    "wan-2.2": pipelines.Wan,
    "wan-2.2-i2v": partial(pipelines.Wan, condition=True),
    "wan-2.2-ti2v-5b": pipelines.Wan,
    "ltx-2": pipelines.Ltx,
    "ltx-2.3": pipelines.Ltx,
    "qwen-image": pipelines.QwenImage,
    "z-image": pipelines.ZImage,
}
# By the clip's number of frames. 41 take LTX's VAE two chunks, and the last caption is cut off.
CAPTIONS = {
    1: '\nA {sign} reads "OPEN" <|im_end|>.  ',
    9: "A 猫 in a café.",
    17: "",
    41: "Far too long. " * 400,
}


def add_samples(project, takes_stills):
    """Gives the frames and the sound of each file, by its name."""
    given = {}
    for length, caption in CAPTIONS.items():
        frames = noise(length, 1 if takes_stills else length, 64, 32)
        sound = np.random.default_rng(length).uniform(-1, 1, (2, round(length / 24 * 16_000))).astype(np.float32)
        path = project.source / f"{length}.{'png' if takes_stills else 'mov'}"
        if takes_stills:
            Image.fromarray(frames[0]).save(path)
        else:
            write_clip_with_sound(path, frames, sound, 16_000)
        project.caption(length, caption)
        given[path.name] = frames, sound
    if takes_stills:
        project.set(video=None, image={"sizes": "64x32"})
    else:
        project.set(video={"sizes": "64x32", "frames": list(CAPTIONS), "fps": 24})
    return given


@pytest.fixture(scope="module", params=PIPELINES)
def built(request, tmp_path_factory, tiny_checkpoints):
    """A published dataset. Its `expected` has what the pipeline makes of each sample, by file name."""
    if request.param == "ltx-2.3":
        recipe, checkpoint = "ltx-2", tmp_path_factory.mktemp("checkpoint")
        ltx_2.write(checkpoint, 0, per_modality=True)
    else:
        recipe, checkpoint = request.param, tiny_checkpoints(request.param)
    project = Project(tmp_path_factory.mktemp("family"), checkpoint).set(recipe=recipe)
    given = add_samples(project, takes_stills=isinstance(get_recipe(recipe), StillRecipe))
    with pytest.MonkeyPatch.context() as patch:
        quick_models.skip_the_automatic_check(patch.setattr)
        project.report = project.run()
    pipeline, project.expected = PIPELINES[request.param](checkpoint), {}
    for row in project.rows().values():
        frames, sound = given[row["file_name"]]
        with torch.no_grad():
            project.expected[row["file_name"]] = pipeline(frames, row["caption"], sound)
    return project


def test_every_stored_tensor_is_the_pipelines(built):
    rows, errors = built.rows().values(), []
    for row in rows:
        stored, _ = built.expected[row["file_name"]]
        assert set(tensor_names(row)) == stored.keys()
        errors += [reference.error(tensor_of(row, column), tensor) for column, tensor in stored.items()]
    print("largest error", max(errors))
    assert (len(rows), max(errors) < 1e-4) == (4, True)


def test_normalize_gives_what_the_transformer_takes_and_leaves_the_rest(built):
    batches = list(latentprep.dataloader(built.store.url, normalize=True))
    for batch in batches:
        stored, normalised = built.expected[batch["info_list"][0]["file_name"]]
        assert reference.error(normalised["vae_latent"], stored["vae_latent"]) > 0.1  # or this would show nothing
        assert max(reference.error(batch[column][0], each) for column, each in (stored | normalised).items()) < 1e-4
    assert len(batches) == 4


def test_a_dropped_caption_becomes_the_pipelines_empty_one_and_the_conditions_stay(built):
    empty = next(stored for name, (stored, _) in built.expected.items() if name.startswith("17."))
    texts = {column: tensor for column, tensor in empty.items() if "text" in column}
    for batch in latentprep.dataloader(built.store.url, cfg_rate=1, empty_caption=True):
        stored, _ = built.expected[batch["info_list"][0]["file_name"]]
        assert max(reference.error(batch[column][0], each) for column, each in (stored | texts).items()) < 1e-4
    zeros = latentprep.collate([next(iter(built.rows().values()))], cfg_rate=1)
    assert {column for column in empty if not zeros[column].any()} == texts.keys()


def test_only_the_caption_that_is_cut_off_gets_a_warning(built):
    assert [each.file_name[:2] for each in built.report.warnings if each.reason == "caption_truncated"] == ["41"]
