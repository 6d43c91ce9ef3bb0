import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLHunyuanVideo15
from PIL import Image
from typer.testing import CliRunner

from latentprep.cli import app
from latentprep.preview.stored import false_colours
from latentprep.store.locations import open_backend
from latentprep.store.versions import Versions
from tests.compatibility import fixed
from tests.support.clips import write_clip
from tests.support.project import tensor_of

RED, BLUE = (200, 0, 0), (0, 0, 200)


def preview(project, *options):
    out = project.folder / "sheet.png"
    result = CliRunner().invoke(app, ["preview", str(project.file), "--out", str(out), *options])
    return result.exception or np.array(Image.open(out))


def area(sheet, colour):
    return int((sheet == colour).all(axis=-1).sum())


def with_flat_clips(project):
    for name, colour in {"red": RED, "blue": BLUE}.items():
        frames = np.full((5, 32, 96, 3), (0, 200, 0), np.uint8)
        frames[:, :, 24:72] = colour
        write_clip(project.source / f"{name}.mp4", frames)
        project.caption(name, "Flat\nand 开.")
    return project


def test_the_sheet_shows_the_cropped_frames_and_nothing_is_stored(project):
    sheet = preview(with_flat_clips(project))
    assert [area(sheet, colour) for colour in (RED, BLUE, (0, 200, 0))] == [5 * 300 * 200, 5 * 300 * 200, 0]
    assert area(preview(project, "--match", "r*"), BLUE) == 0
    assert "No accepted file's name matches" in str(preview(project, "--match", "x"))
    assert "latentprep run" in str(preview(project, "--decode"))
    assert not (project.folder / "out").exists()


def test_decode_puts_the_stored_latents_picture_under_the_frames(project, checkpoint):
    with_flat_clips(project).run()
    latent = tensor_of(project.rows()["red.mp4@0#0"], "vae_latent")
    with torch.no_grad():
        pixels = AutoencoderKLHunyuanVideo15.from_pretrained(checkpoint / "vae").decode(latent[None]).sample
    first = ((pixels[0, :, 0].permute(1, 2, 0) + 1) * 127.5).round().clamp(0, 255).byte().numpy()
    expected = np.array(Image.fromarray(first).resize((300, 200), Image.Resampling.BICUBIC))
    sheet = preview(project, "--decode", "--match", "red.mp4")
    assert np.abs(sheet[256:456, 8:308].astype(int) - expected).max() <= 2


def sheet_of(project, place, *options):
    done = project.cli("preview", place, "--out", "sheet.png", *options)
    assert done.returncode == 0, done.stderr
    return np.array(Image.open(project.folder / "sheet.png")).astype(int)


def left_alone(project):
    """Leaves only the output and a pulled folder."""
    assert project.cli("pull", "out", "pulled").returncode == 0
    shutil.rmtree(project.source)
    project.file.unlink()
    return project


def test_an_output_alone_shows_the_frames_that_were_encoded(project):
    with_flat_clips(project).run()
    sheet = sheet_of(left_alone(project), "out", "--match", "red.mp4")
    is_red, is_blue = (np.abs(sheet - colour).max(axis=-1) < 30 for colour in (RED, BLUE))
    assert (is_red.sum() > 0.8 * 3 * 48 * 32, is_blue.sum()) == (True, 0)


def test_a_pulled_folder_alone_decodes_as_its_dataset_file_does_even_if_the_checkpoint_has_moved(project):
    checkpoint, options = project.own_checkpoint(), ("--decode", "--match", "red.mp4")
    with_flat_clips(project).set(checkpoint={"base": str(checkpoint), "vae": str(checkpoint / "vae")}).run()
    expected = sheet_of(project, project.file, *options)[256:456]
    assert np.array_equal(sheet_of(left_alone(project), "pulled", *options)[48:248], expected)
    checkpoint.rename(project.folder / "moved")
    assert "--checkpoint" in project.cli("preview", "pulled", *options).stderr
    assert np.array_equal(sheet_of(project, "pulled", *options, "--checkpoint", "moved")[48:248], expected)
    assert "false colours" in project.cli("preview", "pulled").stdout


def test_false_colours_keep_what_a_latent_shows():
    latent = np.random.default_rng(0).normal(size=(16, 1, 1, 1)) * np.ones((16, 2, 4, 6))
    latent[..., 3:] *= -1
    red = false_colours(latent.astype(np.float32))[..., 0].astype(int)
    assert (np.ptp(red[..., :3]), np.ptp(red[..., 3:]), np.ptp(red) > 100) == (0, 0, True)


@pytest.mark.parametrize("recipe", ["hunyuan-video-1.5-i2v", "wan-2.1", "hunyuan-image-3"])
def test_the_first_releases_outputs_and_their_pulls_are_previewed_shown_and_explained(project, recipe):
    assert project.cli("pull", fixed.RELEASED / recipe, "pulled").returncode == 0
    name = next(Versions(store := open_backend(str(fixed.RELEASED / recipe))).samples(Versions(store).get())).file_name
    for place in (fixed.RELEASED / recipe, "pulled"):
        assert sheet_of(project, place).std() > 0
        assert "Version 1 of" in project.cli("show", place).stdout
        assert "in version 1" in project.cli("explain", place, name).stdout


def test_show_says_of_a_pulled_folder_what_it_says_of_the_output(project):
    project.add_three().set(max_rejected=1, select={"holdout": ["a.mp4"]}).add("short", frames=2)
    project.run()
    shown = left_alone(project).cli("show", "pulled").stdout
    assert ("short.mp4: 0.08 s" in shown, shown) == (True, project.cli("show", "out").stdout)
    assert "holds version 1, not 2" in project.cli("show", "pulled", "--version", 2).stderr
    assert "is a pulled folder" in project.cli("versions", "pulled").stderr
    project.cli("pull", "out", "pulled", "--split", "train")
    assert "4: 2 rows, 1 rejected, 1 in splits that were not pulled" in project.cli("show", "pulled").stdout
    # An earlier release pulled no rejections.
    earlier = fixed.RELEASED.with_name("store-2") / "pulled"
    assert json.loads(project.cli("show", earlier, "--json").stdout)["rejected"] is None
