from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import latentprep
from latentprep.media.measure import measure
from latentprep.media.tone_mapping import to_sdr
from latentprep.media.windows import consecutive
from latentprep.schema.errors import Rejected
from tests.support.clips import noise, numbered, write_clip


def read(path, num_frames=1, fps=24, width=32, height=32):
    return latentprep.read_clip(path, width=width, height=height, num_frames=num_frames, fps=fps)


def longest(lengths, fps, path):
    return next(consecutive(lengths, fps, measure(path).duration))[1]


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
    assert longest([65, 33], fps, exact) == len(read(exact, 65, fps)) == 65
    assert longest([65, 33], fps, short) == 33
    with pytest.raises(Rejected, match="65 frames"):
        read(short, 65, fps)


def test_the_centre_is_cropped(tmp_path):
    frames = noise(0, width=64, height=32)
    assert np.array_equal(read(write_clip(tmp_path / "wide.mp4", frames), 5), frames[:, :, 16:48])
    frames = noise(0, width=32, height=64)
    assert np.array_equal(read(write_clip(tmp_path / "tall.mp4", frames), 5), frames[:, 16:48])


def test_an_odd_margin_is_rounded_as_ffmpeg_rounds_it(tmp_path):
    for width, left in {37: 2, 39: 4}.items():
        frames = noise(0, width=width, height=32)
        assert np.array_equal(read(write_clip(tmp_path / "clip.mp4", frames), 5), frames[:, :, left : left + 32])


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


def test_untagged_hd_in_an_old_codec_is_bt601(tmp_path):
    with av.open(tmp_path / "clip.avi", "w") as container:
        stream = container.add_stream("mpeg4", rate=24, width=1280, height=720, options={"qmax": "2"})
        frame = av.VideoFrame.from_ndarray(np.full((720, 1280, 3), [200, 40, 90], np.uint8), format="rgb24")
        container.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(read(tmp_path / "clip.avi").astype(int) - [200, 40, 90]).max() <= 2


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


def write_ten_bits(path, code, transfer):
    """One frame of grey, of a 10-bit limited-range code."""
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate=24, width=32, height=32, pix_fmt="yuv420p10le")
        frame = av.VideoFrame(32, 32, "yuv420p10le")
        stream.codec_context.color_trc = frame.color_trc = transfer
        for plane, value in zip(frame.planes, (code, 512, 512), strict=True):
            plane.update(np.full(plane.buffer_size // 2, value, "<u2").tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


# ITU-R BT.2408's table 1: an 18% grey card is 26 cd/m², and white is 203. The knee takes white to 0.75.
GREY, WHITE = 255 * (26 / 203) ** (1 / 2.4), 255 * 0.75 ** (1 / 2.4)


@pytest.mark.parametrize(
    ("transfer", "signal", "level"),
    [(1, 0.4, 102), (16, 0, 0), (16, 0.38, GREY), (16, 0.58, WHITE), (16, 1, 255), (18, 0.38, GREY), (18, 0.75, WHITE)],
)
def test_ten_bits_pq_and_hlg_come_out_at_their_reference_levels(tmp_path, transfer, signal, level):
    path = write_ten_bits(tmp_path / "clip.mkv", round(64 + 876 * signal), transfer)
    assert np.abs(read(path).astype(float) - level).max() <= 2


def test_tone_mapping_brings_a_bt709_colour_back_from_bt2020():
    red = np.array([0.6274, 0.0691, 0.0164]) * 0.25 * 203 / 10_000  # ITU-R BT.2087's first column
    signal = ((0.8359375 + 18.8515625 * red**0.1593017578) / (1 + 18.6875 * red**0.1593017578)) ** 78.84375
    found = to_sdr(np.round(signal * 65535).astype(np.uint16)[None, None], "pq")[0, 0]
    assert np.abs(found - [255 * 0.25 ** (1 / 2.4), 0, 0]).max() <= 4


def test_dolby_vision_without_a_base_layer_is_rejected(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", numbered(2))
    head, _, tail = path.read_bytes().rpartition(b"avc1")
    path.write_bytes(head + b"dvhe" + tail)
    with pytest.raises(Rejected, match="Dolby Vision"):
        measure(path)


def test_the_largest_stream_that_moves_is_taken(tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as container:
        shapes = [(32, 5), (128, 1), (64, 5)]
        streams = [container.add_stream("libx264", rate=24, width=side, height=side) for side, _ in shapes]
        for stream, (side, count) in zip(streams, shapes, strict=True):
            frames = [av.VideoFrame.from_ndarray(pixels, format="rgb24") for pixels in noise(0, count, side, side)]
            container.mux([packet for frame in [*frames, None] for packet in stream.encode(frame)])
    assert measure(tmp_path / "clip.mp4")[:2] == (64, 64)


def test_a_gif_goes_by_its_delays(tmp_path):
    first, *rest = (Image.new("L", (32, 32), 50 * index) for index in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[100, 300, 200])
    assert frame_numbers(tmp_path / "a.gif", 6, 10) == [0, 50, 50, 50, 100, 100]


def test_a_frame_past_the_pixel_limit_is_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr("latentprep.media.container.MAX_PIXELS", 32 * 32 - 1)
    with pytest.raises(Rejected) as caught:
        measure(write_clip(tmp_path / "clip.mp4", numbered(2)))
    assert caught.value.reason == "too_large"


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", None), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)]
)
def test_a_file_that_is_cut_off_is_rejected(tmp_path, name, options):
    path = write_clip(tmp_path / name, noise(0, frames=300), options=options)  # more than FFmpeg reads on opening
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(Rejected) as caught:
        measure(path)
    assert caught.value.reason == "unreadable"


def test_a_recording_whose_header_gives_no_size_is_read_whole(tmp_path):
    mkv = write_clip(tmp_path / "a.mkv", numbered(24), options={"live": "1"})
    avi = write_clip(tmp_path / "a.avi", numbered(24))
    avi.write_bytes(b"RIFF\xff\xff\xff\xff" + avi.read_bytes()[8:])  # as FFmpeg writes it to a pipe
    assert [measure(mkv).duration, measure(avi).duration] == pytest.approx([1, 1], abs=0.002)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"just text",
        b"ffconcat version 1.0\nfile real.mp4\n",
        b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_what_is_no_clip_is_rejected_and_opens_no_other(tmp_path, content):
    write_clip(tmp_path / "real.mp4", numbered(5))
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(Rejected) as caught:
        measure(tmp_path / "clip.mp4")
    assert caught.value.reason == "unreadable"
