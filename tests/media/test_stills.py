import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

import latentprep
from latentprep.media.measure import measure
from latentprep.schema.errors import Rejected
from tests.support.clips import noise


def read(path, width=48, height=32):
    return latentprep.read_clip(path, width=width, height=height, num_frames=1, fps=24)[0]


@pytest.mark.parametrize(
    ("orientation", "shown"),
    [
        (1, lambda x: x),
        (2, np.fliplr),
        (3, lambda x: np.rot90(x, 2)),
        (5, lambda x: x.swapaxes(0, 1)),
        (6, lambda x: np.rot90(x, -1)),
        (8, np.rot90),
    ],
)
@pytest.mark.parametrize("suffix", [".png", ".webp", ".tiff"])
def test_exif_orientation_is_applied_before_the_size_is_taken(tmp_path, orientation, shown, suffix):
    pixels, exif, path = noise(0)[0], Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x112] = orientation
    Image.fromarray(pixels).save(path, exif=exif, lossless=True)
    height, width, _ = shown(pixels).shape
    assert measure(path) == (width, height, 0, 0, "", False)
    assert np.array_equal(read(path, width, height), shown(pixels))


@pytest.mark.parametrize(
    ("mode", "colour", "name", "options", "shown"),
    [
        ("RGBA", (255, 0, 0, 102), "a.png", {}, (255, 153, 153)),
        ("LA", (0, 0), "a.png", {}, (255, 255, 255)),
        ("P", 0, "a.gif", {"transparency": 0}, (255, 255, 255)),
        ("I;16", 0x4000, "a.png", {}, (64, 64, 64)),
        ("CMYK", (255, 0, 0, 0), "a.jpg", {}, (0, 255, 255)),
        ("RGB", (9, 9, 9), "a.png", {"icc_profile": b"broken"}, (9, 9, 9)),
    ],
)
def test_every_mode_is_shown_as_rgb_over_white(tmp_path, mode, colour, name, options, shown):
    Image.new(mode, (48, 32), colour).save(tmp_path / name, **options)
    assert np.abs(read(tmp_path / name).astype(int) - shown).max() <= 1


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    Image.new("RGB", (48, 32), (200, 0, 0)).save(tmp_path / "a.png", icc_profile=swapped)
    assert np.abs(read(tmp_path / "a.png").astype(int) - (0, 0, 200)).max() <= 1


def test_a_still_covers_its_size_and_is_cropped_in_the_centre(tmp_path):
    pixels = noise(0, width=96)[0]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(read(tmp_path / "a.png"), pixels[:, 24:72])


def test_a_still_that_is_cut_off_or_huge_is_rejected(tmp_path):
    first = Image.fromarray(noise(0)[0])
    first.save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-200])
    first.convert("F").save(tmp_path / "float.tif")
    for side in (9000, 60_000):
        first.save(path := tmp_path / f"{side}.bmp")
        path.write_bytes(path.read_bytes()[:18] + struct.pack("<ii", side, side) + path.read_bytes()[26:])
    for name, why in {
        "cut.jpg": "damaged",
        "float.tif": "floating point",
        "9000.bmp": "pixels",
        "60000.bmp": "pixels",
    }.items():
        with pytest.raises(Rejected, match=why):
            measure(tmp_path / name)
