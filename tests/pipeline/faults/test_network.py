"""An S3 server behind a network that fails."""

import os
import random
import time
from collections import Counter

import pytest
from botocore.config import Config

from latentprep.schema import stopping
from latentprep.schema.errors import PassingFault
from latentprep.store import outages, s3
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from tests.support.faults import faulty_proxy

pytestmark = pytest.mark.services


@pytest.fixture
def run_through(project, new_bucket, monkeypatch):
    bucket = new_bucket("minio")
    project.add_three().upload_source(f"{bucket}/raw").set(output=f"{bucket}/out")

    def run(choose, patience=150):
        with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], choose) as proxy, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", proxy.url)
            patch.setenv("LATENTPREP_S3_PATIENCE", str(patience))
            return project.run(), proxy.faults

    return run


def test_a_lost_reply_to_the_commit_is_our_own_success(project, run_through):
    faults = iter(["lose_reply"])
    report, injected = run_through(
        lambda method, path, _: method == "PUT" and "/versions/" in path and next(faults, None)
    )
    assert (injected, report.state, project.versions.numbers()) == (["lose_reply"], "published", [1])


def test_conflicts_throttling_and_dropped_connections_change_nothing(project, calls, run_through, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # botocore's pauses between tries
    draw, tries = random.Random(0), Counter()

    def choose(method, path, headers):
        """Every request fails once."""
        tries[method, path] += 1
        if tries[method, path] % 2 == 0:
            return None
        if "If-None-Match" in headers:
            return draw.choice([409, "lose_reply"])
        return draw.choice([503, "drop", "lose_reply", *(["cut_body"] if method == "GET" else [])])

    report, injected = run_through(choose)
    assert set(injected) == {409, 503, "drop", "lose_reply", "cut_body"}
    assert (report.state, report.rejected, calls.take()) == ("published", [], {"vae": 3, "qwen": 3, "byt5": 2})
    project.assert_as_from_scratch()


@pytest.mark.parametrize(("where", "fault"), [("/raw/b.mp4", 503), ("/shards/", "drop"), ("/versions/0", 409)])
def test_an_outage_is_a_passing_fault_and_marks_nothing_as_bad(project, calls, run_through, where, fault):
    with pytest.raises(PassingFault, match=where):
        run_through(lambda method, path, _: where in path and fault, patience=1)
    assert project.versions.numbers() == []
    assert project.run().rejected == []
    assert calls.take() == {"vae": 3, "qwen": 3, "byt5": 2}


def outage(fault, begins_at, seconds):
    """Every request meets the fault, from the first whose path has `begins_at` in it."""
    began = []

    def choose(method, path, headers):
        began.extend([time.monotonic()] if begins_at in path else [])
        return fault if began and time.monotonic() < began[0] + seconds else None

    return choose


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(s3, "CLIENT_CONFIG", s3.CLIENT_CONFIG.merge(Config(read_timeout=1)))


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize(("fault", "words"), [("drop", "breaks off"), (503, "503"), ("hang", "does not answer")])
def test_a_run_waits_out_an_outage_and_says_so(project, calls, run_through, caplog, fault, words):
    report, _ = run_through(outage(fault, ".safetensors", seconds=8))
    assert (report.state, report.rejected, calls.take()) == ("published", [], {"vae": 3, "qwen": 3, "byt5": 2})
    said = [line for line in caplog.messages if line.startswith(("Waiting for s3://", "s3://"))]
    assert words in said[0]
    assert said[-1].endswith("answers again.")


def test_the_usual_patience_is_over_two_minutes(monkeypatch):
    monkeypatch.delenv(outages.PATIENCE)
    assert outages.usual_patience() >= 120


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize("fault", ["drop", "hang"])
def test_an_outage_that_lasts_ends_in_advice_and_blocks_no_cleanup(project, run_through, fault):
    project.run()
    project.add("d")
    project.upload_source(project.settings["source"])
    with pytest.raises(PassingFault, match=r"for 3 s\. Check the network and the server") as failure:
        run_through(outage(fault, "/thumbnails/", seconds=1000), patience=3)
    assert "http" not in str(failure.value)
    assert list(project.store.list("marks/leases/runs/"))  # it could not be released
    assert cleanup(project.store, Policy(), delete=True).deleted


def test_an_outage_in_a_cleanup_keeps_no_run_waiting(project, new_bucket, monkeypatch):
    project.set(output=new_bucket("minio")).add_three().run()
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], outage("drop", "features", 1000)) as proxy:
        with project.started("cleanup", project.file, "--delete", AWS_ENDPOINT_URL=proxy.url) as cleaning:
            assert cleaning.wait(120) == 1
        assert list(project.store.list("marks/leases/cleanups/"))
    monkeypatch.setattr(stopping, "pause", lambda _: pytest.fail("the run waits"))
    assert project.run().state == "unchanged"


def test_a_cleanup_frees_a_bucket_that_takes_no_more(project, new_bucket, monkeypatch):
    def full_until_a_deletion(method, path, headers):
        deletions.extend([path] if method == "POST" else [])
        return 507 if method == "PUT" and not deletions else None

    project.set(output=new_bucket("minio")).add_three().run()
    project.set(storage_dtype="bfloat16").run()
    deletions = []
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], full_until_a_deletion) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        assert cleanup(project.store, Policy(keep=1, keep_days=0, orphan_days=0), delete=True).expired == [1]
        assert (507 in proxy.faults, project.problems()) == (True, [])


def test_a_deletion_is_not_sent_again_once_the_lease_has_been_ended(project, new_bucket, monkeypatch):
    def refuse_one_deletion(method, path, headers):
        # The first and shorter one only removes the table of dropped features.
        if method == "POST" and int(headers["Content-Length"]) > 1000 and not proxy.faults:
            direct.delete([entry.key for entry in direct.list("marks/leases/")])
            time.sleep(1.1)
            return 503
        return None

    project.set(output=new_bucket("minio")).add_three().run()
    direct, before = project.store, set(project.store.list("runs/"))
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], refuse_one_deletion) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with pytest.raises(PassingFault, match="its lease was ended"):
            cleanup(project.store, Policy(orphan_days=0), delete=True)
    assert set(direct.list("runs/")) == before
