import threading

import pytest

from latentprep.media.isolation import IsolatedFile
from latentprep.schema.progress import Timing
from latentprep.store.features import Features


def test_the_next_clip_is_decoded_and_the_last_is_stored_while_the_encoder_works(project, calls, monkeypatch):
    decoded, second_encoded = threading.Semaphore(0), threading.Event()
    read, write = IsolatedFile.read, Features.write
    monkeypatch.setattr(IsolatedFile, "read", lambda *given: (read(*given), decoded.release())[0])

    def slow_write(*given):
        assert second_encoded.wait(30)
        write(*given)

    def while_encoding(name, given, tensor):
        if calls.inputs.total() == 1:
            assert [decoded.acquire(timeout=30), decoded.acquire(timeout=30)] == [True, True]
        else:
            second_encoded.set()
        return tensor

    monkeypatch.setattr(Features, "write", slow_write)
    calls.tamper = while_encoding
    assert project.add_three().run().encoded["vae"] == 3


def test_clips_that_were_encoded_before_a_crash_are_stored(project, calls):
    calls.tamper = lambda name, given, tensor: tensor if calls.inputs["vae"] < 3 else 1 / 0
    with pytest.raises(ZeroDivisionError):
        project.add_three().run()
    assert len(list(project.store.list("features/"))) == 2


def test_a_run_reports_the_stages_of_the_encoders_that_ran(project):
    timing = project.add_three().run().timing
    assert [name for name, seconds in timing["vae"] if not seconds] == []
    assert [name for name, seconds in timing["qwen"] if not seconds] == ["fetch", "decode"]
    project.caption("b", "Edited.")
    assert list(project.run().timing) == ["qwen"]


def test_batches_add_up_to_one_busy_share():
    total = Timing.total([Timing(load=50, encode=9, elapsed=10), Timing(decode=4, encode=21, elapsed=30)])
    assert str(total) == "load 50.0 s, decode 4.0 s, encode 30.0 s; device busy 75%"
