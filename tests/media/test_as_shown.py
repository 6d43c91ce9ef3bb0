"""A video comes out as a player shows it, and only the files that this changes report a treatment."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import latentprep
from latentprep.media.measure import measure
from latentprep.schema.errors import Rejected
from tests.support.clips import noise, write_clip
from tests.support.odd_clips import H264, delayed, encode, flat, joined, remux, with_clean_aperture, with_dolby_vision

RED = (200, 40, 40)


def read(path, num_frames=1, width=32, height=32, start=0.0):
    return latentprep.read_clip(path, width=width, height=height, num_frames=num_frames, fps=25, start=start)


def assert_near(found, expected, levels=3):
    assert np.abs(found.astype(float) - expected).max() <= levels


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
@pytest.mark.parametrize("turns", [0, 1])
def test_a_header_crop_is_applied_before_the_rotation(tmp_path, suffix, turns):
    frames = noise(0, width=64, height=48)
    whole = write_clip(tmp_path / "a.mp4", frames, 25, prepare=lambda stream: stream.set_display_rotation(90 * turns))
    path = remux(with_clean_aperture(whole, 32, 16, right=6, down=-4), tmp_path / f"b{suffix}")
    shown = np.rot90(frames[:, 12:28, 22:54], turns, axes=(1, 2))
    height, width = shown.shape[1:3]
    assert (*measure(path)[:2], measure(path).treatments) == (width, height, "crop")
    assert np.array_equal(read(path, 5, width, height), shown)


def test_an_aperture_of_the_whole_frame_and_a_title_that_reads_like_a_crop_change_nothing(tmp_path):
    def titled(stream):
        stream.metadata["title"] = "A film\n      Frame Cropping: 8/8/8/8\n"

    whole = with_clean_aperture(write_clip(tmp_path / "a.mp4", noise(0)), 48, 32)
    for path in (whole, write_clip(tmp_path / "a.mkv", noise(0), prepare=titled)):
        assert (*measure(path)[:2], measure(path).treatments) == (48, 32, "")
    assert av.logging.get_level() is None


WITH_ALPHA = [
    ("webm", "libvpx", "yuva420p", {"auto-alt-ref": "0", "crf": "4", "qmin": "4", "qmax": "4", "b": "1M"}),
    ("webm", "libvpx-vp9", "yuva420p", {"lossless": "1"}),
    ("mkv", "libvpx-vp9", "yuva420p", {"lossless": "1"}),
    ("mov", "prores_ks", "yuva444p10le", {"profile": "4444"}),
    ("mov", "png", "rgba", {}),
    ("mov", "qtrle", "argb", {}),
    ("avi", "ffv1", "bgra", {}),
]


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt", "options"), WITH_ALPHA)
def test_transparency_is_laid_over_white_even_if_it_begins_late(tmp_path, suffix, codec, pix_fmt, options):
    frames = flat((*RED, 255), 6)
    frames[4:, :16, :, 3], frames[4:, 16:, :, 3] = 0, 102
    path = encode(tmp_path / f"a.{suffix}", frames, codec, pix_fmt, options)
    found = read(path, 6)
    assert_near(found[:4], RED)
    assert_near(found[4:, :12], 255)
    assert_near(found[4:, 20:], 0.4 * np.array(RED) + 0.6 * 255)
    assert measure(path).treatments == "alpha"


@pytest.mark.parametrize(("suffix", "codec", "pix_fmt", "options"), WITH_ALPHA)
def test_an_opaque_alpha_channel_needs_no_treatment(tmp_path, suffix, codec, pix_fmt, options):
    assert measure(encode(tmp_path / f"a.{suffix}", flat((*RED, 255), 3), codec, pix_fmt, options)).treatments == ""


def test_an_avi_whose_fourth_byte_is_unused_is_not_blank(tmp_path):
    path = encode(tmp_path / "a.avi", flat((*RED, 0), 2), "rawvideo", "bgra")
    assert_near(read(path), RED, 0)
    assert measure(path).treatments == ""


def test_a_transparent_gif_is_white_with_no_treatment(tmp_path):
    frames = flat((0, 0, 0, 0), 3)
    for index, frame in enumerate(frames):
        frame[index] = (*RED, 255)
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=40, disposal=2)
    assert np.array_equal(read(tmp_path / "a.gif", 3), np.where(frames[..., 3:] == 0, 255, frames[..., :3]))
    assert measure(tmp_path / "a.gif").treatments == ""


def square(width, height, across=16, down=16):
    frames = flat((0, 0, 0), 5, width, height)
    frames[:, (height - down) // 2 : (height + down) // 2, (width - across) // 2 : (width + across) // 2] = 255
    return frames


def sizes_of_squares(frames):
    return {(int((frame[32, :, 0] > 127).sum()), int((frame[:, 32, 0] > 127).sum())) for frame in frames}


@pytest.mark.parametrize(
    ("codec", "options"), [("libx264", H264), ("libx265", {"x265-params": "log-level=none"}), ("mpeg2video", {})]
)
def test_each_frame_is_fitted_by_its_own_shape(tmp_path, codec, options):
    wide = encode(tmp_path / "wide.ts", square(128, 64), codec, options=options)
    tall = encode(tmp_path / "tall.ts", square(64, 96), codec, options=options)
    path = joined(tmp_path / "a.ts", wide, tall)
    assert sizes_of_squares(read(path, 9, 64, 64)) == {(16, 16)}
    assert measure(path).treatments == "shape+time"


def test_a_change_of_shape_is_found_among_frames_that_are_all_key_frames(tmp_path):
    wide, tall = (
        encode(tmp_path / f"{size}.avi", square(*size), "mjpeg", "yuvj420p") for size in [(128, 64), (64, 96)]
    )
    with av.open(tall) as later:
        following = delayed([packet for packet in later.demux() if packet.size], 0.2)
        path = remux(wide, tmp_path / "a.avi", lambda packets: packets + following)
    assert sizes_of_squares(read(path, 10, 64, 64)) == {(16, 16)}
    assert measure(path).treatments == "shape"


@pytest.mark.parametrize(
    ("later", "aspect"), [(square(256, 128, 32, 32), 1), (square(64, 64, 8, 16), 2)], ids=["larger", "anamorphic"]
)
def test_another_resolution_of_the_same_shape_needs_no_treatment(tmp_path, later, aspect):
    second = encode(tmp_path / "second.ts", later, sample_aspect_ratio=Fraction(aspect))
    path = joined(tmp_path / "a.ts", encode(tmp_path / "first.ts", square(128, 64)), second)
    assert sizes_of_squares(read(path, 10, 64, 64)) == {(16, 16)}
    assert measure(path).treatments == "time"


# From BT.709's linear light: ITU-R BT.2087's matrix, and the usual one for Display P3.
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]


@pytest.mark.parametrize(("primaries", "matrix"), [(9, TO_BT2020), (12, TO_P3)])
@pytest.mark.parametrize(("transfer", "gamma"), [(1, 2.4), (2, 2.4), (4, 2.2)])
def test_wide_primaries_are_converted(tmp_path, primaries, matrix, transfer, gamma):
    shown = np.array([70, 190, 120])
    stored = np.round(255 * (matrix @ (shown / 255) ** 2.4) ** (1 / gamma))
    path = encode(tmp_path / "a.mkv", flat(stored), "ffv1", "bgr0", color_primaries=primaries, color_trc=transfer)
    assert_near(read(path), shown, 2)
    assert measure(path).treatments == "primaries"


def test_the_cinemas_white_stays_white(tmp_path):
    assert_near(read(encode(tmp_path / "a.mkv", flat((200,) * 3), "ffv1", "bgr0", color_primaries=11)), 200, 1)


@pytest.mark.parametrize("primaries", [1, 2, 5, 6])
def test_usual_primaries_are_left_bit_for_bit(tmp_path, primaries):
    frames = noise(0, width=32)
    path = encode(tmp_path / "a.mkv", frames, "ffv1", "bgr0", color_primaries=primaries)
    assert np.array_equal(read(path, 5), frames)
    assert measure(path).treatments == ""


@pytest.mark.parametrize("tag", [0, 3, 8, 11, 200])
def test_a_wrong_matrix_tag_costs_no_video(tmp_path, tag):
    def retagged(packets):
        tagger = av.BitStreamFilterContext(f"h264_metadata=matrix_coefficients={tag}", packets[0].stream)
        return [each for packet in packets for each in tagger.filter(packet)]

    path = remux(encode(tmp_path / "a.ts", flat(RED, 25)), tmp_path / "b.ts", retagged)
    assert_near(read(path, 3), RED)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_dolby_vision_is_rejected_only_if_it_has_no_usual_base(tmp_path, suffix):
    def written(profile, compatibility):
        plain = with_dolby_vision(encode(tmp_path / "plain.mp4", flat(RED, 3)), profile, compatibility)
        return plain if suffix == ".mp4" else remux(plain, tmp_path / "a.mkv")

    for use in (measure, read):
        with pytest.raises(Rejected, match="Dolby Vision"):
            use(written(5, 0))
    assert_near(read(written(8, 4)), RED)


def interlaced(path, count, top_first):
    """A white bar moves four pixels in each field. Gives the frames as the first fields' moments show them."""
    moments = flat((0, 0, 0), 2 * count, 64, 32)
    for index, moment in enumerate(moments):
        moment[:, (left := 4 * index % 48) : left + 16] = 255
    woven = moments[::2].copy()
    woven[:, int(top_first) :: 2] = moments[1::2, int(top_first) :: 2]
    options = H264 | {"x264-params": "tff=1" if top_first else "bff=1"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=32, options=options)
        graph = av.filter.Graph()
        source = graph.add_buffer(width=64, height=32, format="rgb24", time_base=Fraction(1, 25))
        graph.link_nodes(source, graph.add("setfield", "tff" if top_first else "bff"), graph.add("buffersink"))
        for index, pixels in enumerate(woven):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = index
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    return moments[::2], woven


@pytest.mark.parametrize("top_first", [True, False])
def test_interlaced_frames_show_their_first_field_with_no_comb(tmp_path, top_first):
    shown, woven = interlaced(tmp_path / "a.mp4", 10, top_first)
    error = np.abs(read(tmp_path / "a.mp4", 10, 64, 32).astype(int) - shown).mean()
    assert error < np.abs(woven.astype(int) - shown).mean() / 5
    assert measure(tmp_path / "a.mp4").treatments == "fields"


def test_an_interlaced_window_is_the_same_whether_it_was_sought_or_played_to(tmp_path):
    interlaced(path := tmp_path / "a.mp4", 320, True)
    assert np.array_equal(read(path, 5, 64, 32, start=12), read(path, 305, 64, 32)[300:])
