import sys

import pytest

from latentprep.media import isolation
from latentprep.schema.errors import PassingFault

SOUND_COMMAND = isolation.COMMAND
# The real child, with a decoder that misbehaves for a file named after the way, such as read-hang.mp4.
FAULTY = """
import ctypes, os, re, signal, sys
from pathlib import Path
from latentprep.media import child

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


@pytest.mark.parametrize("name", ["measure-disk", "read-disk", "read-killed"])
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
