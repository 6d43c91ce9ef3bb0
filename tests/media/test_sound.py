import numpy as np
import pytest

from latentprep.media.sound import read_sound
from latentprep.media.windows import SoundWindow
from tests.support.clips import noise, write_clip, write_clip_with_sound

RATE = 8000
RAMPS = np.stack([np.linspace(0, 1, RATE), np.linspace(0, -1, RATE)]).astype(np.float32)


def tone(rate, seconds=1):
    return np.sin(2 * np.pi * 220 * np.arange(rate * seconds) / rate).astype(np.float32)[None] / 2


@pytest.mark.parametrize("container", ["mov", "mkv"])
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


def test_a_clip_without_sound_is_silent(tmp_path):
    found = read_sound(write_clip(tmp_path / "a.mp4", noise(0)), SoundWindow(0, 100, RATE, 2))
    assert (found.shape, found.any()) == ((2, 100), False)
