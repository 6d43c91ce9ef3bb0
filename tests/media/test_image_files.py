"""Stills with colour tags or faulty metadata, and animations."""

import struct
import zlib
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

import latentprep
from latentprep.media.decode import Reader
from latentprep.media.measure import measure
from latentprep.media.sound import read_sound
from latentprep.media.windows import SoundWindow, Window
from latentprep.schema.errors import Rejected
from tests.support.clips import noise
from tests.support.odd_clips import encode, flat, numbers_of, ramp

PIXELS = noise(0)[0]


def read(path, num_frames=1, width=48, height=32, fps=10):
    return latentprep.read_clip(path, width=width, height=height, num_frames=num_frames, fps=fps)


def saved(pixels, image_format, **options):
    Image.fromarray(pixels).save(file := BytesIO(), image_format, **options)
    return file.getvalue()


def written(path, data):
    path.write_bytes(data)
    return path


def tagged_png(path, pixels, primaries, transfer, **options):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    return written(path, saved(pixels, "PNG", pnginfo=chunks, **options))


def tagged_avif(path, pixels, primaries, transfer, **options):
    data = saved(pixels, "AVIF", quality=100, subsampling="4:4:4", **options)
    place = data.index(b"nclx") + 4
    return written(path, data[:place] + struct.pack(">HH", primaries, transfer) + data[place + 4 :])


@pytest.mark.parametrize("write", [tagged_png, tagged_avif])
@pytest.mark.parametrize("transfer", [16, 18], ids=["pq", "hlg"])
def test_an_hdr_still_looks_like_a_video_of_the_same_signal(tmp_path, write, transfer):
    signal = flat((110, 140, 125))
    twin = encode(tmp_path / "a.mkv", signal, "ffv1", "bgr0", color_primaries=9, color_trc=transfer)
    path = write(tmp_path / "still", signal[0], 9, transfer)
    assert np.abs(read(twin).astype(int) - signal[0, 0, 0]).max() > 15
    assert np.abs(read(path).astype(int) - read(twin)).max() <= 4
    assert measure(path).treatments == "hdr"


@pytest.mark.parametrize("write", [tagged_png, tagged_avif])
def test_an_hdr_still_keeps_its_orientation_and_its_transparency(tmp_path, write):
    pixels, exif = flat((0, 0, 0, 255), 1, 48, 32)[0], Image.Exif()
    pixels[:, :24, 3], exif[0x112] = 0, 6
    found = read(write(tmp_path / "still", pixels, 9, 16, exif=exif), 1, 32, 48)[0]
    assert (found[:24].min(), found[24:].max()) == (255, 0)


@pytest.mark.parametrize("write", [tagged_png, tagged_avif])
def test_display_p3_is_converted_and_srgb_is_left_alone(tmp_path, write):
    red = flat((234, 51, 35))[0]  # sRGB's red in Display P3, as CSS Color 4 gives it
    wide, usual = write(tmp_path / "wide", red, 12, 13), write(tmp_path / "usual", red, 1, 13)
    assert np.abs(read(wide).astype(int) - (255, 0, 0)).max() <= 6
    assert np.abs(read(usual).astype(int) - red[0, 0]).max() <= 1
    assert (measure(wide).treatments, measure(usual).treatments) == ("primaries", "")


def chunk(name, content, checksum_error=0):
    return (
        struct.pack(">I", len(content))
        + name
        + content
        + struct.pack(">I", zlib.crc32(name + content) ^ checksum_error)
    )


LARGE = zlib.compress(b"x" * 3_000_000)
FAULTY_CHUNKS = {
    "checksum": chunk(b"pHYs", bytes(9), checksum_error=1),
    "large zTXt": chunk(b"zTXt", b"workflow\0\0" + LARGE),
    "large iTXt": chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + LARGE),
    "short sRGB": chunk(b"sRGB", b""),
    "EXIF": chunk(b"eXIf", b"no TIFF header"),
    "EXIF as text": chunk(b"tEXt", b"Raw profile type exif\0\nexif\n4\nnot hex"),
    "profile": chunk(b"iCCP", b"name\0\0" + zlib.compress(b"broken")),
    "tags": chunk(b"cICP", bytes([200, 200, 200, 7])),
    "compression": chunk(b"zTXt", b"Comment\0\7text"),
}


@pytest.mark.parametrize("before", [b"IDAT", b"IEND"])
@pytest.mark.parametrize("fault", FAULTY_CHUNKS)
def test_a_faulty_chunk_costs_no_png_unless_its_pixels_are_damaged_too(tmp_path, fault, before):
    data = saved(PIXELS, "PNG")
    place = data.index(before) - 4
    data = data[:place] + FAULTY_CHUNKS[fault] + data[place:]
    path = written(tmp_path / "a.png", data)
    assert measure(path) == (48, 32, 0, 0, "", False)
    assert np.array_equal(read(path)[0], PIXELS)
    pixels = data.index(b"IDAT") + 4
    for damaged in (data[: pixels + 2000], data[: pixels + 2] + b"\xff" * 50 + data[pixels + 52 :]):
        with pytest.raises(Rejected, match="damaged"):
            measure(written(path, damaged))
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("fault", sorted(FAULTY_CHUNKS.keys() - {"tags"}))
def test_a_faulty_chunk_does_not_hide_that_a_png_is_hdr(tmp_path, fault):
    whole = tagged_png(tmp_path / "whole.png", PIXELS, 9, 16)
    data = whole.read_bytes()
    place = data.index(b"cICP") - 4
    path = written(tmp_path / "a.png", data[:place] + FAULTY_CHUNKS[fault] + data[place:])
    assert measure(path).treatments == "hdr"
    assert np.abs(read(path).astype(int) - read(whole)).mean() < 1


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP", "AVIF"])
def test_broken_exif_costs_no_picture(tmp_path, image_format):
    exif = Image.Exif()
    exif[0x10F] = "A maker"
    data = saved(flat((200, 40, 40), 1, 48)[0], image_format, exif=exif, quality=95)
    path = written(tmp_path / "still", data.replace(b"MM\0*", b"????"))
    assert path.read_bytes() != data
    assert measure(path) == (48, 32, 0, 0, "", False)
    assert np.abs(read(path).astype(int) - (200, 40, 40)).max() <= 3


def test_an_orientation_is_applied_although_another_exif_field_has_the_wrong_type(tmp_path):
    fields = struct.pack(">HHIHH", 0x112, 3, 1, 3, 0) + struct.pack(">HHI4s", 0x11A, 2, 4, b"abc\0")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + fields + bytes(4)
    path = written(tmp_path / "a.webp", saved(PIXELS, "WEBP", exif=exif, lossless=True))
    assert np.array_equal(read(path)[0], np.rot90(PIXELS, 2))


def test_a_short_segment_costs_no_jpeg_unless_its_pixels_are_damaged_too(tmp_path):
    data = saved(PIXELS, "JPEG", quality=95, subsampling=0)
    faulty = data[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + data[2:]
    whole = read(written(tmp_path / "whole.jpg", data))
    assert np.abs(read(written(tmp_path / "a.jpg", faulty)).astype(int) - whole).max() <= 3
    with pytest.raises(Rejected, match="damaged"):
        measure(written(tmp_path / "a.jpg", faulty[:-500]))


@pytest.mark.parametrize("tag", [0, 3, 200])
def test_a_wrong_matrix_tag_costs_no_avif_unless_its_pixels_are_damaged_too(tmp_path, tag):
    data = saved(flat((200, 40, 40), 1, 48)[0], "AVIF", quality=95)
    place = data.index(b"nclx") + 8
    data = data[:place] + struct.pack(">H", tag) + data[place + 2 :]
    assert np.abs(read(written(tmp_path / "a.avif", data)).astype(int) - (200, 40, 40)).max() <= 3
    for damaged in (data[:-10], data[:-25] + bytes(25)):
        with pytest.raises(Rejected, match="damaged"):
            measure(written(tmp_path / "a.avif", damaged))


def test_a_profile_for_another_colour_model_is_ignored(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    assert np.array_equal(read(written(tmp_path / "a.png", saved(PIXELS, "PNG", icc_profile=profile)))[0], PIXELS)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"subsampling": 0}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(tmp_path, options):
    data = saved(PIXELS, "JPEG", quality=90, **options)
    whole = read(written(tmp_path / "whole.jpg", data))
    for missing in (1, 2):
        assert np.array_equal(read(written(tmp_path / "a.jpg", data[:-missing])), whole)
    between_scans = len(data) - data.rindex(b"\xff\xc4")
    for missing in (*range(12, 400, 7), between_scans):
        with pytest.raises(Rejected, match="damaged"):
            measure(written(tmp_path / "a.jpg", data[:-missing]))


def animation(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, lossless=True, quality=100, **options)
    return path


@pytest.mark.parametrize("suffix", [".webp", ".png", ".avif"])
def test_an_animation_is_a_silent_clip_that_goes_by_its_delays(tmp_path, suffix):
    path = animation(tmp_path / f"a{suffix}", ramp(3), duration=[100, 300, 200])
    assert measure(path) == (32, 32, 0.6, 5, "", False)
    assert numbers_of(read(path, 6)) == [0, 1, 1, 1, 2, 2]
    assert not read_sound(path, SoundWindow(0, 100, 8000, 1)).any()
    with closing(Reader(path)) as reader:
        with pytest.raises(Rejected, match=r"0\.60 s long"):
            list(reader.read(Window(0, 7, 10, 32, 32)))
        found = [numbers_of(np.stack(list(reader.read(Window(start, 2, 10, 32, 32))))) for start in (0.3, 0)]
    assert found == [[1, 2], [0, 1]]


def test_an_animation_with_no_delays_plays_as_in_a_browser_and_over_white(tmp_path):
    path = animation(tmp_path / "a.webp", [*flat((0, 0, 0, 255)), *flat((0, 0, 0, 0))], duration=0)
    assert measure(path).duration == 0.2
    assert read(path, 2)[:, 0, 0, 0].tolist() == [0, 255]


def test_the_picture_for_viewers_that_cannot_animate_is_left_out(tmp_path):
    assert numbers_of(read(animation(tmp_path / "a.png", ramp(3), duration=100, default_image=True), 2)) == [1, 2]


@pytest.mark.parametrize("suffix", [".webp", ".png", ".avif"])
def test_an_animation_that_is_cut_off_is_rejected(tmp_path, suffix):
    path = animation(tmp_path / f"a{suffix}", noise(0), duration=100)
    with pytest.raises(Rejected) as caught:
        measure(written(path, path.read_bytes()[:-1500]))
    assert caught.value.reason == "unreadable"


def test_a_text_chunk_named_transparency_is_no_transparency(tmp_path):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("transparency", "none")
    Image.new("RGB", (16, 16), (200, 40, 40)).save(tmp_path / "a.png", pnginfo=notes)
    assert (latentprep.read_clip(tmp_path / "a.png", width=16, height=16, num_frames=1, fps=1) == (200, 40, 40)).all()
