"""An S3 server behind a network that fails."""

import os
import random
from collections import Counter

import pytest

from latentprep.schema.errors import PassingFault
from tests.support.faults import faulty_proxy

pytestmark = pytest.mark.services


@pytest.fixture
def run_through(project, new_bucket, monkeypatch):
    bucket = new_bucket("minio")
    project.add_three().upload_source(f"{bucket}/raw").set(output=f"{bucket}/out")
    monkeypatch.setattr("time.sleep", lambda _: None)  # the pauses between tries

    def run(choose):
        with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], choose) as proxy, monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", proxy.url)
            return project.run(), proxy.faults

    return run


def test_a_lost_reply_to_the_commit_is_our_own_success(project, run_through):
    faults = iter(["lose_reply"])
    report, injected = run_through(
        lambda method, path, _: method == "PUT" and "/versions/" in path and next(faults, None)
    )
    assert (injected, report.state, project.versions.numbers()) == (["lose_reply"], "published", [1])


def test_conflicts_throttling_and_dropped_connections_change_nothing(project, calls, run_through):
    draw, tries = random.Random(0), Counter()

    def choose(method, path, headers):
        """Every request fails once. More than that, and botocore's circuit breaker rightly calls it an outage."""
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
        run_through(lambda method, path, _: where in path and fault)
    assert project.versions.numbers() == []
    assert project.run().rejected == []
    assert calls.take() == {"vae": 3, "qwen": 3, "byt5": 2}
