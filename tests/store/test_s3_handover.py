"""A client that is made from nothing but the handed-over variables behaves as the worker's does."""

import os
from pathlib import Path

import boto3
import certifi
import pytest
from botocore import UNSIGNED
from botocore.config import Config

from latentprep.schema.errors import LatentprepError, SettingsError
from latentprep.store import s3_handover
from latentprep.store.locations import open_backend
from latentprep.store.s3 import default_client
from tests.support.faults import picky_proxy


def hand_over(client, monkeypatch):
    variables = s3_handover.plain_variables(client)
    for name, value in (variables | s3_handover.secret_variables(client)).items():
        monkeypatch.setenv(name, value)
    return variables


def test_a_server_that_works_for_the_worker_works_for_its_container(new_bucket, tmp_path, monkeypatch):
    bucket = new_bucket("moto")
    with picky_proxy(os.environ["AWS_ENDPOINT_URL"], tmp_path) as (endpoint, certificate):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(SettingsError, match="Set AWS_CA_BUNDLE"):
            open_backend(bucket, lambda: default_client(Config(retries={"total_max_attempts": 1}))).write("a", b"1")

        # As large as a system's bundle, and with a private key in it.
        bundle = tmp_path / "bundle.pem"
        bundle.write_bytes(b"".join(Path(f).read_bytes() for f in (certifi.where(), tmp_path / "key.pem", certificate)))
        (profile := tmp_path / "config").write_text(f"[default]\nca_bundle = {bundle}\n")
        with monkeypatch.context() as worker:
            worker.setenv("AWS_CONFIG_FILE", str(profile))
            with pytest.raises(LatentprepError, match="400"):
                open_backend(bucket).write("a", b"1")
            worker.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
            client = default_client()
        variables = hand_over(client, monkeypatch)
        bundle.unlink()
        open_backend(bucket).write("a", b"1")
        assert open_backend(bucket).read("a") == b"1"
    assert max(map(len, variables.values())) < 128 * 1024 < sum(map(len, variables.values()))
    assert "PRIVATE" not in str(variables)


@pytest.mark.parametrize(
    "options",
    [
        {"s3": {"addressing_style": "virtual", "payload_signing_enabled": True}},
        {"response_checksum_validation": "when_required", "read_timeout": 7},
        {"signature_version": UNSIGNED},
        {"signature_version": "s3"},
        {"proxies": {"https": "http://me:secret@127.0.0.1:1"}},
    ],
)
def test_each_setting_arrives(monkeypatch, options):
    variables = hand_over(boto3.Session().client("s3", config=Config(**options)), monkeypatch)
    assert {name: getattr(default_client().meta.config, name) for name in options} == options
    assert "secret" not in str(variables)


def test_a_worker_that_checks_no_certificate_has_containers_that_check_none(new_bucket, tmp_path, monkeypatch):
    bucket = new_bucket("moto")
    with picky_proxy(os.environ["AWS_ENDPOINT_URL"], tmp_path) as (endpoint, _):
        hand_over(boto3.Session().client("s3", endpoint_url=endpoint, verify=False), monkeypatch)
        with pytest.warns(match="Unverified HTTPS"):
            assert list(open_backend(bucket).list()) == []
