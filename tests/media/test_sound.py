import numpy as np
import pytest

from latentprep import read_clip
from latentprep.media.resampling import resampled
from latentprep.media.sound import read_sound
from latentprep.media.windows import SoundWindow
from latentprep.schema.errors import Rejected
from tests.support.clips import damage_sound, noise, write_clip, write_clip_with_sound

RATE = 8000
RAMPS = np.stack([np.linspace(0, 1, RATE), np.linspace(0, -1, RATE)]).astype(np.float32)


def tone(rate, seconds=1):
    return np.sin(2 * np.pi * 220 * np.arange(rate * seconds) / rate).astype(np.float32)[None] / 2


@pytest.mark.parametrize("container", ["mov", "mkv", "avi"])
def test_a_window_has_exactly_the_samples_of_its_time(tmp_path, container):
    path = write_clip_with_sound(tmp_path / f"a.{container}", noise(0, 24), RAMPS, RATE)
    assert np.array_equal(read_sound(path, SoundWindow(0.25, 3000, RATE, 2)), RAMPS[:, 2000:5000])


def test_before_and_after_the_sound_there_is_silence(tmp_path):
    path = write_clip_with_sound(tmp_path / "a.mkv", noise(0, 48), RAMPS, RATE, time_of=lambda seconds: seconds + 0.5)
    assert np.array_equal(read_sound(path, SoundWindow(0, 2 * RATE, RATE, 2)), np.pad(RAMPS, [(0, 0), (4000, 4000)]))


def test_a_gap_is_silence_and_what_follows_it_is_in_step(tmp_path):
    path = write_clip_with_sound(tmp_path / "a.mkv", noise(0, 48), RAMPS, RATE, time_of=lambda s: s + (s > 0.5))
    expected = np.concatenate([RAMPS[:, :4096], np.zeros((2, RATE)), RAMPS[:, 4096:]], axis=1)
    assert np.array_equal(read_sound(path, SoundWindow(0, 2 * RATE, RATE, 2)), expected)


@pytest.mark.parametrize("container", ["mov", "mkv"])
def test_a_late_window_is_found_by_seeking(tmp_path, container):
    long = np.linspace(0, 1, 40 * RATE, dtype=np.float32)[None]
    path = write_clip_with_sound(tmp_path / f"a.{container}", noise(0, 960, 16, 16), long, RATE)
    assert np.array_equal(read_sound(path, SoundWindow(35, 500, RATE, 1)), long[:, 35 * RATE :][:, :500])


def test_compressed_sound_is_resampled_and_stays_in_step_with_the_picture(tmp_path):
    path = write_clip_with_sound(tmp_path / "a.mp4", noise(0, 24), tone(44100), 44100, codec="aac")
    found = read_sound(path, SoundWindow(0.5, 2000, RATE, 1))
    errors = {lag: np.linalg.norm(found - tone(RATE)[:, 4000 + lag : 6000 + lag]) for lag in range(-15, 16)}
    assert (min(errors, key=errors.get), errors[0] < 0.1 * np.linalg.norm(found)) == (0, True)


def test_sound_that_starts_long_after_the_picture_of_a_broadcast_is_not_taken_for_damage(tmp_path):
    frames = np.zeros((60, 16, 16, 3), np.uint8)
    path = write_clip_with_sound(tmp_path / "a.ts", frames, tone(RATE), RATE, 4, lambda s: s + 12, "aac")
    assert not read_sound(path, SoundWindow(0, RATE, RATE, 1)).any()
    assert np.abs(read_sound(path, SoundWindow(12.5, 2000, RATE, 1)) - tone(RATE)[:, 4000:6000]).max() < 0.1


def test_a_clip_without_sound_is_silent(tmp_path):
    found = read_sound(write_clip(tmp_path / "a.mp4", noise(0)), SoundWindow(0, 100, RATE, 2))
    assert (found.shape, found.any()) == ((2, 100), False)


def test_mono_is_doubled_at_its_own_level(tmp_path):
    path = write_clip_with_sound(tmp_path / "a.mov", noise(0, 24), tone(RATE), RATE)
    assert np.array_equal(read_sound(path, SoundWindow(0, RATE, RATE, 2)), tone(RATE).repeat(2, axis=0))


@pytest.mark.parametrize("rate", [8000, 22_050, 44_101, 48_000])
def test_resampling_keeps_a_tone_in_phase_and_removes_what_is_too_high_for_the_new_rate(rate):
    too_high = np.sin(2 * np.pi * 11_000 * np.arange(rate) / rate, dtype=np.float32) * (rate > 40_000) / 2
    found = resampled(tone(rate) + too_high, rate, 16_000, 16_000)
    assert np.abs(found - tone(16_000))[:, 20:-20].max() < 5e-3


def test_damage_costs_only_the_windows_that_it_touches(tmp_path):
    path = write_clip_with_sound(tmp_path / "a.mp4", noise(0, 72), tone(RATE, 3), RATE, codec="aac")
    damage_sound(path, slice(11, 13))  # each has 1,024 samples
    for start in (0, 2):
        assert np.abs(read_sound(path, SoundWindow(start, 4000, RATE, 1)) - tone(RATE)[:, :4000])[:, 500:].max() < 0.1
    with pytest.raises(Rejected, match="Its audio track is damaged") as rejected:
        read_sound(path, SoundWindow(1, RATE, RATE, 1))
    assert rejected.value.reason == "bad_sound"


def test_a_track_that_holds_nan_or_has_no_decoder_is_rejected_and_not_taken_for_silence(tmp_path):
    with_nan = write_clip_with_sound(tmp_path / "a.mov", noise(0, 24), tone(RATE) * np.nan, RATE)
    unknown = write_clip_with_sound(tmp_path / "a.mkv", noise(0, 24), tone(RATE), RATE)
    unknown.write_bytes(unknown.read_bytes().replace(b"A_PCM/FLOAT", b"A_XYZ/FLOAT"))
    for path, message in {with_nan: "holds NaN", unknown: "has no decoder"}.items():
        with pytest.raises(Rejected, match=message):
            read_sound(path, SoundWindow(0, 100, RATE, 2))


@pytest.mark.parametrize(("picture_starts", "sound_starts"), [(0, 0), (10, 9.3), (1.5, 2.1)])
@pytest.mark.parametrize(
    ("container", "codec"), [("mp4", "aac"), ("mkv", "libopus"), ("ts", "aac"), ("mov", "pcm_s16le")]
)
def test_a_flash_and_a_click_at_one_instant_are_read_at_one_time(
    tmp_path, container, codec, picture_starts, sound_starts
):
    frames, sound = np.zeros((72, 32, 32, 3), np.uint8), np.zeros((2, 3 * 48_000), np.float32)
    click = round((picture_starts + 1.5 - sound_starts) * 48_000)
    frames[36], sound[:, click - 3 : click + 4] = 255, 0.9
    path = write_clip_with_sound(
        tmp_path / f"a.{container}", frames, sound, 48_000, 24, lambda s: s + sound_starts, codec, picture_starts
    )
    shown = read_clip(path, width=32, height=32, num_frames=25, fps=24, start=1)
    heard = read_sound(path, SoundWindow(1, 16_000, 16_000, 2))
    assert shown.mean(axis=(1, 2, 3)).argmax() / 24 == 0.5
    assert heard[0].argmax() / 16_000 == pytest.approx(0.5, abs=0.002)
