import numpy as np
import torch
from diffusers import AutoencoderKLHunyuanVideo15
from PIL import Image
from typer.testing import CliRunner

from latentprep.cli import app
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
