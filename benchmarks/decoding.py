"""Decoding beside OpenCV's read-and-resize loop, and the memory that it takes.

    python -m benchmarks.decoding [FILE ...]

With no file it makes a 1080p clip. Each file is also decoded whole, window by window, for the memory figure.
"""

import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from benchmarks.footage import write_1080p
from latentprep.media import isolation
from latentprep.media.measure import measure
from latentprep.media.windows import Window, consecutive, nearest_size

ROUNDS = 15


def ours(path: Path, window: Window) -> np.ndarray:
    """As a run does it: in the child process, with the frames sent through its pipe."""
    with isolation.isolated(path, path.name, 600) as file:
        return file.read(window)


def opencv(path: Path, window: Window, interpolation: int) -> np.ndarray:
    capture, clip = cv2.VideoCapture(str(path)), np.empty((window.num_frames, window.height, window.width, 3), np.uint8)
    for picture in clip:
        small = cv2.resize(capture.read()[1], (window.width, window.height), interpolation=interpolation)
        cv2.cvtColor(small, cv2.COLOR_BGR2RGB, picture)
    return clip


def speed(path: Path) -> None:
    found = measure(path)
    _, count = next(consecutive(range(1, 122), found.fps, found.duration))
    window = Window(0, count, found.fps, *nearest_size([(848, 480), (480, 848)], found.width, found.height))
    contenders = {
        "ours": lambda: ours(path, window),
        "OpenCV, linear, which aliases": lambda: opencv(path, window, cv2.INTER_LINEAR),
        "OpenCV, area": lambda: opencv(path, window, cv2.INTER_AREA),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    print(f"{path.name}: {count} frames, {found.width}x{found.height} to {window.width}x{window.height}")
    for name, (_, *counted) in times.items():
        seconds = statistics.median(counted)
        ratio = seconds / statistics.median(times["ours"][1:])
        print(f"  {name:<30} {seconds:6.3f} s ({min(counted):.3f} to {max(counted):.3f})  {ratio:.2f}x our time")


def memory(path: Path) -> None:
    isolation.end_idle_children()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    found = measure(path)
    size = nearest_size([(848, 480), (480, 848)], found.width, found.height)
    windows = list(consecutive([121, 81, 49, 5], 24, found.duration))
    with isolation.isolated(path, path.name, 600) as file:
        for first, count in windows:
            file.read(Window(first / 24, count, 24, *size))
    peaks = [_peak(process) / 1e6 for process in (isolation._idle[0].process.pid, "self")]
    print(f"  {len(windows)} windows: peak {peaks[0]:.0f} MB in the child, and {peaks[1]:.0f} MB in its parent")


def _peak(process: object) -> int:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def main() -> None:
    print(f"PyAV {av.__version__}, OpenCV {cv2.__version__} with {cv2.getNumThreads()} threads")
    with TemporaryDirectory() as folder:
        for path in [*map(Path, sys.argv[1:])] or [write_1080p(Path(folder, "1080p.mp4"), 121)]:
            speed(path)
            memory(path)


if __name__ == "__main__":
    main()
