import errno
import os

import pytest

from latentprep.schema.errors import SettingsError
from latentprep.store.conditional import require_conditional_writes
from latentprep.store.locations import open_backend
from tests.support.faults import faulty_proxy


@pytest.mark.parametrize(("fault", "message"), [("unconditional", "replace the first"), (501, "does not implement")])
def test_a_run_refuses_a_server_without_conditional_writes(project, new_bucket, monkeypatch, calls, fault, message):
    project.add_three().set(output=new_bucket("moto"))

    def choose(method, path, headers):
        return fault if "If-None-Match" in headers else None

    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"], choose) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with pytest.raises(SettingsError, match=message):
            project.run()
        assert (calls.take(), list(project.store.list("tmp/")), project.versions.numbers()) == ({}, [], [])


def test_it_is_tried_once_for_each_output_and_again_behind_another_server(new_bucket, monkeypatch):
    output, upstream, tried = new_bucket("moto"), os.environ["AWS_ENDPOINT_URL"], []

    def count(method, path, headers):
        tried.extend([path] if "If-None-Match" in headers else [])

    with faulty_proxy(upstream, count) as first, faulty_proxy(upstream, count) as second:
        for proxy, writes in ((first, 2), (first, 2), (second, 4)):
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
            require_conditional_writes(open_backend(output))
            assert len(tried) == writes


def test_a_disk_without_hard_links_is_named(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(SettingsError, match="without hard links"):
        require_conditional_writes(open_backend(str(tmp_path)))
