from contextlib import closing

import av
import numpy as np
import pytest

import latentprep
from latentprep.media.decode import Reader
from latentprep.media.measure import measure
from latentprep.media.player import Player
from latentprep.media.windows import Window
from latentprep.schema.errors import Rejected
from tests.support.clips import noise

FPS = 25


def write(path, codec, seconds=40, **options):
    picture = np.kron(noise(0, 1, 8, 8)[0], np.ones((8, 8, 1), np.uint8))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=FPS, width=64, height=64, options={"g": "60", "bf": "2"} | options)
        stream.pix_fmt = "rgb8" if codec == "gif" else "yuv420p"
        for index in range(seconds * FPS):
            pixels = np.roll(picture, (index // 64, index), axis=(0, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


def read(reader, window):
    return np.stack(list(reader.read(window)))


@pytest.fixture
def decoded(monkeypatch):
    seen, real = [], Player._decode
    monkeypatch.setattr(Player, "_decode", lambda *given: (seen.append(1) or frame for frame in real(*given)))
    return seen


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"x264-params": "open-gop=1"}),
        ("mp4", "libx264", {"x264-params": "intra-refresh=1"}),
        ("mkv", "libx264", {}),
        ("ts", "libx264", {}),
        ("avi", "libx264", {}),
        ("avi", "mpeg4", {}),
        ("mpg", "mpeg2video", {}),
        ("webm", "libvpx", {"deadline": "realtime"}),
        ("gif", "gif", {"bf": "0"}),
    ],
)
def test_a_window_is_the_same_whether_it_was_sought_or_played_to(tmp_path, suffix, codec, options):
    path = write(tmp_path / f"a.{suffix}", codec, **options)
    whole = latentprep.read_clip(path, width=64, height=64, num_frames=40 * FPS, fps=FPS)
    with closing(Reader(path)) as reader:
        for first in (903, 300, 302, 0, 599, 990, 361, 120):
            assert np.array_equal(read(reader, Window(first / FPS, 5, FPS, 64, 64)), whole[first : first + 5]), first


def test_b_frames_in_avi_come_in_order_although_it_has_no_times_for_them(tmp_path):
    # With its own rate control, x264 does not always give the same stream twice.
    paths = [write(tmp_path / f"a.{suffix}", "libx264", seconds=2, qp="20") for suffix in ("avi", "mp4")]
    avi, mp4 = (latentprep.read_clip(path, width=64, height=64, num_frames=2 * FPS, fps=FPS) for path in paths)
    assert np.array_equal(avi, mp4)
    assert measure(paths[0]).duration == pytest.approx(2)


def test_consecutive_windows_decode_each_frame_once_and_a_late_one_skips_the_rest(tmp_path, decoded):
    path = write(tmp_path / "a.mp4", "libx264")
    with closing(Reader(path)) as reader:
        for index in range(8):
            read(reader, Window(index * 5.0, 120, 24, 32, 32))
    assert 995 <= len(decoded) <= 1000
    decoded.clear()
    latentprep.read_clip(path, width=32, height=32, num_frames=5, fps=24, start=38)
    assert len(decoded) < 100


def test_damage_costs_only_the_windows_that_it_touches(tmp_path):
    path = write(tmp_path / "a.mp4", "libx264", sc_threshold="0")
    with av.open(path) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][8]  # at 19.2 s
        start, size = key.pos + key.size // 2, key.size // 2
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    with closing(Reader(path)) as reader:
        read(reader, Window(5, 25, FPS, 32, 32))
        with pytest.raises(Rejected, match=r"damaged|cannot read"):
            read(reader, Window(20, 25, FPS, 32, 32))
        read(reader, Window(30, 25, FPS, 32, 32))
