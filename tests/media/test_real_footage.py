import subprocess
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

import latentprep
from latentprep.media.measure import measure
from latentprep.media.windows import consecutive
from latentprep.schema.errors import Rejected

SDR = [
    "video/bbb_720p_25fps.mp4",
    "video/bbb_starts_at_10s_anamorphic.mp4",
    "video/black_6min_60fps.mp4",
    "video/city_60fps_15s_fullrange.mp4",
    "video/nasa_rot_plus90.mp4",
    "video/nasa_two_video_streams.mp4",
    "video/phone_4k60_rot90_fullrange.mp4",
    "video/phone_slowmo_vfr.mp4",
    "video/still_one_frame.gif",
    "video/synth_bt601_full.mp4",
    "video/synth_bt601_limited.mp4",
    "video/synth_mpeg4.avi",
    "video/vp9_odd_161x121.webm",
    "image/exif_orientation_6.jpg",
]
HDR = ["video/phone_hlg10_rot90_editlist.mp4", "video/hdr10_av1_portrait.mp4"]


def ffmpeg(path, filters, *options):
    """The sample with two video streams has the better one second."""
    command = ["ffmpeg", "-v", "error", "-i", path, "-map", f"0:v:{int('two_video' in path.name)}", "-vf", filters]
    return subprocess.run([*command, *options, "-"], capture_output=True, check=True).stdout


def ffmpeg_frames(path, width, height, count):
    """Rounding times up gives the frame that is on screen."""
    timing = "setpts=PTS-STARTPTS,fps=24:round=up," if count > 1 else ""
    scale = f"scale=iw*sar:ih,scale={width}:{height}:force_original_aspect_ratio=increase,format=rgb24"
    pixels = ffmpeg(path, f"{timing}{scale},crop={width}:{height}", "-frames:v", str(count), "-f", "rawvideo")
    return np.frombuffer(pixels, np.uint8).reshape(-1, height, width, 3)


@pytest.mark.services
@pytest.mark.parametrize("name", SDR + HDR)
def test_the_size_is_the_one_that_the_ffmpeg_command_shows(real_samples, name):
    shown = ffmpeg(real_samples / name, "scale=iw*sar:ih", "-frames:v", "1", "-c:v", "bmp", "-f", "image2pipe")
    (width, height), found = Image.open(BytesIO(shown)).size, measure(real_samples / name)
    assert found.width / found.height == pytest.approx(width / height, rel=0.01)


@pytest.mark.services
@pytest.mark.parametrize("name", SDR)
def test_sdr_footage_agrees_with_the_ffmpeg_command(real_samples, name):
    found = measure(real_samples / name)
    width, height = (found.width * 240 // found.height // 16 * 16, 240)
    _, count = next(consecutive(range(1, 26), 24, found.duration), (0, 1))
    ours = latentprep.read_clip(real_samples / name, width=width, height=height, num_frames=count, fps=24)
    theirs = ffmpeg_frames(real_samples / name, width, height, count)
    error = np.abs(ours[: len(theirs)].astype(int) - theirs).mean()
    print(f"{name}: {found}, {len(theirs)} of {count} frames, mean error {error:.2f}")
    assert (error < 4, len(theirs) >= count - 1) == (True, True)


@pytest.mark.parametrize("name", SDR + HDR)
def test_real_files_decode_to_their_measured_length_and_no_further(real_samples, name):
    found = measure(real_samples / name)
    _, length = next(consecutive(range(1, 10_000), 24, found.duration), (0, 1))
    last = {"path": real_samples / name, "width": 32, "height": 32, "fps": 24, "start": (length - 1) / 24}
    assert len(latentprep.read_clip(**last, num_frames=1)) == 1
    with pytest.raises(Rejected):
        latentprep.read_clip(**last, num_frames=2)
