import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from latentprep.media import isolation
from latentprep.schema.errors import PassingFault
from tests.support.clips import noise, write_clip
from tests.support.servers import wait_for

SOUND_COMMAND = isolation.COMMAND
# The real child, with a decoder that misbehaves for a file named after the way, such as read-hang.mp4.
FAULTY = """
import ctypes, os, re, signal, sys, time
from pathlib import Path
import av
from latentprep.media import child, container

def strike(step, path):
    if not path.stem.startswith(step):
        return
    with open(sys.argv[1], "a") as log:
        print(path.stem, file=log)
    way = path.stem.partition("-")[2]
    if way == "hang":
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    if way == "crash" or (way == "once" and len(Path(sys.argv[1]).read_text().split()) == 1):
        signal.raise_signal(signal.SIGSEGV)
    if way == "killed":
        signal.raise_signal(signal.SIGKILL)
    if way == "terminated":
        signal.raise_signal(signal.SIGTERM)
    if way == "threads":
        with container.ffmpeg_errors():
            raise av.BlockingIOError(11, "Resource temporarily unavailable")
    if way == "slow":
        for _ in range(30):
            time.sleep(0.01)
    if way == "disk":
        raise OSError(5, "Input/output error")

measure, read = child.measure, child.Reader.read
child.measure = lambda path: strike("measure", path) or measure(path)
child.Reader.read = lambda self, window: strike("read", self._path) or read(self, window)
child.serve()
"""


@pytest.fixture
def strikes(tmp_path, monkeypatch):
    log = tmp_path / "strikes"
    isolation.end_idle_children()
    monkeypatch.setattr(isolation, "COMMAND", [sys.executable, "-c", FAULTY, str(log)])
    yield lambda: log.read_text().split()
    isolation.end_idle_children()


@pytest.mark.parametrize("step", ["measure", "read"])
def test_a_decoder_that_hangs_or_crashes_costs_only_its_file_and_only_once(project, strikes, step):
    project.add_three().set(decode_timeout=1, max_rejected=1)
    project.add(f"{step}-hang")
    project.add(f"{step}-crash")
    for _ in range(2):
        rejected = [(r.file_name, r.reason) for r in project.run().rejected]
        assert rejected == [(f"{step}-crash.mp4", "crashed"), (f"{step}-hang.mp4", "timeout")]
        assert sorted(strikes()) == [f"{step}-crash", f"{step}-crash", f"{step}-hang"]
    assert project.file_names() == ["a.mp4", "b.mp4", "c.mp4"]
    project.set(decode_timeout=1.1).run()
    assert strikes()[3:] == [f"{step}-hang"]


def test_one_crash_is_not_blamed_on_the_file(project, strikes):
    project.add("read-once")
    assert (project.run().rows, len(strikes())) == (1, 2)


@pytest.mark.parametrize("name", ["measure-disk", "read-disk", "read-killed", "read-terminated", "read-threads"])
def test_a_failing_disk_or_a_lack_of_memory_is_no_rejection(project, strikes, monkeypatch, name):
    project.add(name)
    with pytest.raises(PassingFault, match=name):
        project.run()
    isolation.end_idle_children()
    monkeypatch.setattr(isolation, "COMMAND", SOUND_COMMAND)
    assert project.run().rows == 1


def test_a_child_that_cannot_start_rejects_nothing(project, strikes, monkeypatch):
    monkeypatch.setattr(isolation, "COMMAND", [sys.executable, "-c", "import no_such_decoder"])
    with pytest.raises(PassingFault, match="ended as it started"):
        project.add_three().run()


# Reads 15 MB of frames, which no pipe holds, within a decode_timeout of 2 s.
READER = """
import sys
from pathlib import Path
from latentprep.media import isolation
from latentprep.media.windows import Window

isolation.COMMAND = [sys.executable, "-c", *sys.argv[1:3]]
with isolation.isolated(Path(sys.argv[3]), "clip", 2) as file:
    print(file.read(Window(start=0, num_frames=5, fps=24, width=1000, height=1000)).shape)
"""


@contextmanager
def reading(folder, name):
    """Gives a process that reads the clip, and its decoder, once that has begun."""
    log, clip = folder / "strikes", write_clip(folder / f"{name}.mp4", noise(0))
    with subprocess.Popen([sys.executable, "-c", READER, FAULTY, log, clip], stdout=subprocess.PIPE) as reader:
        try:
            wait_for(log.exists, 60, "the decoder", every=0.005)
            yield reader, psutil.Process(reader.pid).children()[0]
        finally:
            reader.kill()


@pytest.mark.parametrize("paused", ["reader", "decoder", "both"])
def test_a_pause_is_not_time_spent_decoding(tmp_path, paused):
    with reading(tmp_path, "read-slow") as (reader, decoder):
        processes = {"reader": [reader.pid], "decoder": [decoder.pid], "both": [reader.pid, decoder.pid]}[paused]
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(2.5)
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
        assert reader.communicate(timeout=60)[0] == b"(5, 1000, 1000, 3)\n"


def test_a_decoder_that_hangs_ends_with_its_parent(tmp_path):
    with reading(tmp_path, "read-hang") as (_, decoder):
        pass
    assert wait_for(lambda: not decoder.is_running() or decoder.status() == psutil.STATUS_ZOMBIE, 10, "its end")
