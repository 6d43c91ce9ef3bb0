"""A file's length is what its packets decode to, whatever their timestamps do."""

from contextlib import closing
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

import latentprep
from latentprep.media.decode import Reader
from latentprep.media.measure import measure
from latentprep.media.sound import read_sound
from latentprep.media.windows import SoundWindow, Window
from latentprep.schema.errors import Rejected
from tests.support.clips import numbered, write_clip
from tests.support.odd_clips import H264, delayed, encode, joined, numbers_of, ramp, remux

CODECS = {
    "libx264": H264,
    "libx265": {"x265-params": "log-level=none:keyint=12:min-keyint=12:scenecut=0:open-gop=0:qp=4"},
    "libvpx": {"g": "12", "keyint_min": "12", "crf": "4", "qmin": "4", "qmax": "4", "b": "1M"},
    "libvpx-vp9": {"g": "12", "keyint_min": "12", "lossless": "1"},
    "mpeg2video": {"g": "12", "qmax": "2", "sc_threshold": "1000000000"},
}


def read(path, num_frames, start=0.0):
    return numbers_of(latentprep.read_clip(path, width=32, height=32, num_frames=num_frames, fps=25, start=start))


def assert_plays(path, numbers, treatments):
    """The measured length holds exactly these frames, and so does the decoded one."""
    found = measure(path)
    assert (found.duration, found.treatments) == (pytest.approx(len(numbers) / 25, abs=0.002), treatments)
    assert read(path, len(numbers)) == list(numbers)
    with pytest.raises(Rejected, match="s long"):
        read(path, len(numbers) + 1)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mkv", "libx264"), ("ts", "libx264"), ("mkv", "libx265"), ("webm", "libvpx"), ("webm", "libvpx-vp9")],
)
def test_a_clip_that_was_cut_between_key_frames_starts_at_its_first_picture(tmp_path, suffix, codec):
    whole = encode(tmp_path / f"whole.{suffix}", ramp(48), codec, options=CODECS[codec])
    assert_plays(remux(whole, tmp_path / f"a.{suffix}", lambda packets: packets[5:]), range(12, 48), "")


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_last_packets_that_hold_no_picture_add_no_length(tmp_path, suffix):
    def padded(packets):
        for index in range(5):
            filler = av.Packet(b"\0\0\0\4\x0c\xff\xff\x80")
            filler.time_base, filler.pts, filler.dts, filler.duration = Fraction(1, 25), 24 + index, 22 + index, 1
            packets.append(filler)
        return packets

    assert_plays(remux(encode(tmp_path / "whole.mp4", ramp(24)), tmp_path / f"a.{suffix}", padded), range(24), "")


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
@pytest.mark.parametrize(("first", "second"), [(0, 0), (50, 0), (0, 5), (0, 4000)])
def test_joined_streams_play_one_after_the_other(tmp_path, codec, first, second):
    parts = [
        remux(
            encode(tmp_path / "part.ts", ramp(24, 24 * index), codec, options=CODECS[codec]),
            tmp_path / f"{index}.ts",
            lambda packets, start=start: delayed(packets, start + 1),
        )
        for index, start in enumerate((first, second))
    ]
    assert_plays(joined(tmp_path / "a.ts", *parts), range(48), "time")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv"])
def test_a_long_jump_in_a_steady_clip_is_closed(tmp_path, suffix):
    whole = encode(tmp_path / "whole.mp4", ramp(48))
    path = remux(whole, tmp_path / f"a.{suffix}", lambda packets: packets[:24] + delayed(packets[24:], 600))
    assert_plays(path, range(48), "time")
    assert read(path, 5, start=1.6) == [40, 41, 42, 43, 44]


@pytest.mark.parametrize("moved", [slice(0, 30), slice(20, 21)], ids=["step back", "stray"])
@pytest.mark.parametrize("codec", ["libx264", "libvpx-vp9"])
def test_a_jump_between_key_frames_is_closed(tmp_path, codec, moved):
    def jumping(packets):
        for index, packet in enumerate(packets):
            packet.dts = index  # the muxer insists that these rise, and does not store them
            packet.pts += 100 + 20_000 * (index in range(60)[moved])
        return packets

    whole = encode(tmp_path / "whole.mkv", ramp(60), codec, options=CODECS[codec] | {"bf": "0", "g": "24"})
    assert_plays(remux(whole, tmp_path / "a.mkv", jumping), range(60), "time")


@pytest.mark.parametrize(
    ("suffix", "holds"), [("mp4", [30]), ("mkv", [30]), ("mp4", [2, 300]), ("mkv", [2, 300]), ("ts", [0.5, 8])]
)
@pytest.mark.parametrize("yuv", [None, {}], ids=["intra", "reordered"])
def test_a_screen_recording_keeps_its_still_stretches(tmp_path, suffix, holds, yuv):
    steps = [step for hold in holds for step in [40] * 20 + [round(1000 * hold)]] + [40] * 20
    times = np.cumsum([0, *steps]).tolist()
    path = write_clip(tmp_path / f"a.{suffix}", ramp(len(times)), 25, times_ms=times, yuv=yuv)
    assert (measure(path).duration, measure(path).treatments) == (pytest.approx(times[-1] / 1000, abs=0.1), "")
    held = len(times) - 22
    assert read(path, 4, start=times[held + 1] / 1000 - 0.08) == [held, held, held + 1, held + 2]


def test_a_window_after_a_jump_is_the_same_whether_it_was_sought_or_played_to(tmp_path):
    parts = [write_clip(tmp_path / f"{index}.ts", numbered(200) + 25 * index, 25, yuv={}) for index in range(3)]
    path = joined(tmp_path / "a.ts", *parts)
    whole = latentprep.read_clip(path, width=32, height=32, num_frames=600, fps=25)
    with closing(Reader(path)) as reader:
        for first in (500, 198, 0, 590):
            found = np.stack(list(reader.read(Window(first / 25, 5, 25, 32, 32))))
            assert np.array_equal(found, whole[first : first + 5])


@pytest.mark.parametrize(("suffix", "jump"), [("mp4", 600), ("mkv", 600), ("mkv", -12.48)])
def test_a_seek_finds_a_jump_that_it_would_leap_over(tmp_path, suffix, jump):
    def jumping(packets):
        delayed(packets[312:], jump)
        for index, packet in enumerate(packets if jump < 0 else []):
            packet.dts = index - 600
        return packets

    frames = np.concatenate([ramp(52)] * 6 + [ramp(60)[::-1]] * 8)
    whole = encode(tmp_path / "whole.mkv", frames, options=H264 | {"bf": "0"})
    assert read(remux(whole, tmp_path / f"a.{suffix}", jumping), 3, start=14.88) == [59, 58, 57]


@pytest.mark.parametrize("suffix", ["mp4", "avi"])
def test_a_plain_file_with_an_index_is_not_read_whole_for_a_seek(tmp_path, suffix, monkeypatch):
    path = encode(tmp_path / f"a.{suffix}", np.concatenate([ramp(50)] * 8))
    monkeypatch.setattr("latentprep.media.player.repairs_of", lambda _: pytest.fail("It read every packet."))
    assert read(path, 3, start=14) == [0, 1, 2]


def test_reordered_frames_that_are_stamped_in_stored_order_are_not_taken_for_lost(tmp_path):
    def as_a_raw_stream_is_muxed(packets):
        for index, packet in enumerate(packets):
            packet.pts = packet.dts = index * packet.duration
        return packets

    whole = encode(tmp_path / "whole.mp4", ramp(48), options=H264 | {"bf": "5", "b_strategy": "0"})
    path = remux(whole, tmp_path / "a.mp4", as_a_raw_stream_is_muxed)
    numbers = read(path, 40)
    assert (numbers, measure(path).treatments) == (sorted(numbers), "")
    assert read(path, round(measure(path).duration * 25))[-1] == 47  # the last frame's stamp is not the highest


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
@pytest.mark.parametrize("overlap", [5, 9])
def test_frames_that_come_late_where_copied_clips_overlap_are_not_taken_for_lost(tmp_path, suffix, overlap):
    def as_the_ffmpeg_command_joins(packets):
        delayed(packets[24:], Fraction(-overlap, 25))
        for before, packet in pairwise(packets):
            packet.dts = max(packet.dts, before.dts + 1)
            packet.pts = max(packet.pts, packet.dts)
        return packets

    whole = encode(tmp_path / f"whole.{suffix}", ramp(48), options=H264 | {"bf": "3", "b_strategy": "0"})
    path = remux(whole, tmp_path / f"a.{suffix}", as_the_ffmpeg_command_joins)
    numbers = read(path, 48 - overlap)
    assert numbers == sorted(numbers)
    assert numbers[-1] > 40


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_frames_that_are_lost_in_the_middle_are_not_replaced_by_a_frozen_one(tmp_path, codec):
    whole = encode(tmp_path / "whole.ts", ramp(48), codec, options=CODECS[codec])
    path = joined(tmp_path / "a.ts", whole, remux(whole, tmp_path / "cut.ts", lambda packets: packets[5:]))
    with pytest.raises(Rejected, match="damaged"):
        read(path, 5, start=2)
    assert (read(path, 3), np.diff(read(path, 3, start=3)).tolist()) == ([0, 1, 2], [1, 1])


@pytest.mark.parametrize("second_start", [0, 100])
def test_sound_follows_the_pictures_across_a_jump(tmp_path, second_start):
    def part(name, start, level):
        with av.open(tmp_path / name, "w") as container:
            video = container.add_stream("libx264", rate=25, width=32, height=32)
            audio = container.add_stream("mp2", rate=48_000, layout="mono")
            for index, pixels in enumerate(ramp(48)):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts = 25 * (start + 1) + index
                container.mux(video.encode(frame))
            tone = av.AudioFrame.from_ndarray(level * np.sin(np.arange(92_160, dtype="f")[None] / 9), "fltp", "mono")
            tone.rate, tone.pts, tone.time_base = 48_000, 48_000 * (start + 1), Fraction(1, 48_000)
            container.mux([*audio.encode(tone), *audio.encode(), *video.encode()])
        return tmp_path / name

    path = joined(tmp_path / "a.ts", part("1.ts", 0, 0.2), part("2.ts", second_start, 0.6))
    peaks = [read_sound(path, SoundWindow(start, 24_000, 48_000, 1)).max() for start in (0.5, 2.5)]
    assert peaks == pytest.approx([0.2, 0.6], abs=0.05)
