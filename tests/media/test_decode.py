from fractions import Fraction

import numpy as np
import pytest

import latentprep
from latentprep.errors import Rejected
from latentprep.media.measure import measure
from latentprep.media.timing import longest_that_fits
from tests.support.clips import noise, numbered, write_clip


def read(path, num_frames=1, fps=24, width=32, height=32):
    return latentprep.read_clip(path, width=width, height=height, num_frames=num_frames, fps=fps)


def frame_numbers(path, num_frames, fps):
    return read(path, num_frames, fps)[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
@pytest.mark.parametrize(("source_fps", "fps"), [(24, 24), (30, 24), (60, 24), (12, 24), (25, 16)])
def test_frame_k_is_the_one_on_screen_at_k_over_fps(tmp_path, suffix, source_fps, fps):
    path = write_clip(tmp_path / f"clip{suffix}", numbered(100), source_fps)
    assert frame_numbers(path, 33, fps) == [k * source_fps // fps for k in range(33)]


def test_variable_rate_and_a_late_start_go_by_timestamps(tmp_path):
    path = write_clip(tmp_path / "clip.mkv", numbered(5), times_ms=[10000, 10030, 10350, 10400, 10650])
    assert frame_numbers(path, 7, 10) == [0, 1, 1, 1, 3, 3, 3]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts"])
@pytest.mark.parametrize("fps", [16, 24, 30])
@pytest.mark.parametrize("yuv", [None, {}], ids=["intra", "reordered"])
def test_an_exact_length_is_kept_and_one_frame_less_is_not(tmp_path, suffix, fps, yuv):
    exact = write_clip(tmp_path / f"exact{suffix}", numbered(65), fps, yuv=yuv)
    short = write_clip(tmp_path / f"short{suffix}", numbered(64), fps, yuv=yuv)
    assert longest_that_fits([65, 33], fps, measure(exact).duration, fps) == len(read(exact, 65, fps)) == 65
    assert longest_that_fits([65, 33], fps, measure(short).duration, fps) == 33
    with pytest.raises(Rejected, match="65 frames"):
        read(short, 65, fps)


def test_too_short_names_the_length_both_rates_and_the_need(tmp_path):
    found = measure(write_clip(tmp_path / "clip.mp4", numbered(49), 30))
    with pytest.raises(Rejected, match=r"1\.63 s long at 30 fps, but 49 frames at 24 fps need 2\.04 s"):
        longest_that_fits([49], 24, found.duration, found.fps)


def test_the_centre_is_cropped(tmp_path):
    frames = noise(0, width=64, height=32)
    assert np.array_equal(read(write_clip(tmp_path / "wide.mp4", frames), 5), frames[:, :, 16:48])
    frames = noise(0, width=32, height=64)
    assert np.array_equal(read(write_clip(tmp_path / "tall.mp4", frames), 5), frames[:, 16:48])


def test_scaling_covers_without_stretching_or_aliasing(tmp_path):
    frames = np.zeros((1, 128, 256, 3), np.uint8)
    frames[:, 32:96, 96:160, 0] = 255  # a centred square
    frames[:, :, ::3, 1] = 255  # stripes that are finer than an output pixel
    picture = read(write_clip(tmp_path / "clip.mp4", frames))[0].astype(int)
    rows, columns = np.nonzero(picture[..., 0] > 127)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (8, 23, 8, 23)
    assert np.abs(picture[..., 1] - 85).max() < 8


@pytest.mark.parametrize("value", [0, 255])
def test_black_and_white_reach_the_ends_of_the_range(tmp_path, value):
    path = write_clip(tmp_path / "clip.mp4", np.full((1, 64, 64, 3), value, np.uint8), yuv={})
    assert np.unique(read(path)).tolist() == [value]


@pytest.mark.parametrize(
    ("size", "matrix", "tag", "color_range"),
    [
        ((64, 64), "ITU709", 1, 1),
        ((64, 64), "ITU709", 1, 2),
        ((720, 1280), "ITU601", 6, 1),
        ((64, 64), "ITU601", 2, 1),  # untagged and small
        ((720, 1280), "ITU709", 2, 1),  # untagged and HD
    ],
)
def test_colours_follow_the_files_matrix_and_range(tmp_path, size, matrix, tag, color_range):
    def tagged(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, color_range

    colour, conversion = [200, 40, 90], {"dst_colorspace": matrix, "dst_color_range": color_range}
    path = write_clip(tmp_path / "clip.mp4", np.full((1, *size, 3), colour, np.uint8), yuv=conversion, prepare=tagged)
    assert np.abs(read(path).astype(int) - colour).max() <= 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_and_mirroring_are_applied(tmp_path, turns, mirrored):
    frames = noise(0, frames=1)
    path = write_clip(tmp_path / "a.mp4", frames, prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    shown = np.rot90(frames, turns, axes=(1, 2))[:, :, :: -1 if mirrored else 1]
    height, width = shown.shape[1:3]
    assert measure(path)[:2] == (width, height)
    assert np.array_equal(read(path, width=width, height=height), shown)


def test_wide_pixels_count_towards_the_shape(tmp_path):
    def wide(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert measure(write_clip(tmp_path / "clip.mp4", numbered(1), prepare=wide))[:2] == (64, 32)


def test_hdr_is_rejected_and_not_washed_out(tmp_path):
    def pq(stream):
        stream.codec_context.color_trc = 16

    with pytest.raises(Rejected, match="HDR"):
        measure(write_clip(tmp_path / "clip.mp4", numbered(1), yuv={}, prepare=pq))


@pytest.mark.parametrize("options", [None, {"movflags": "faststart"}])
def test_a_file_that_is_cut_off_is_rejected(tmp_path, options):
    path = write_clip(tmp_path / "clip.mp4", noise(0, frames=30), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(Rejected) as caught:
        measure(path)
    assert caught.value.reason == "unreadable"


@pytest.mark.parametrize("content", [b"", b"just text", b"ffconcat version 1.0\nfile real.mp4\n"])
def test_what_is_no_clip_is_rejected_and_opens_no_other(tmp_path, content):
    write_clip(tmp_path / "real.mp4", numbered(5))
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(Rejected) as caught:
        measure(tmp_path / "clip.mp4")
    assert caught.value.reason == "unreadable"


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("bbb_720p_25fps.mp4", (1280, 720)),
        ("phone_4k60_rot90_fullrange.mp4", (2160, 3840)),
        ("nasa_two_video_streams.mp4", (480, 270)),
        ("vp9_odd_161x121.webm", (161, 121)),
    ],
)
def test_real_clips_decode_to_their_measured_length_and_no_further(real_samples, name, size):
    found = measure(real_samples / "video" / name)
    length = longest_that_fits(range(1, 1000), 24, found.duration, found.fps)
    assert found[:2] == size
    assert len(read(real_samples / "video" / name, length)) == length
    with pytest.raises(Rejected):
        read(real_samples / "video" / name, length + 1)
