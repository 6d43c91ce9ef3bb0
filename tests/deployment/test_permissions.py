import os
import re

import boto3
import pytest

from latentprep.schema.errors import SettingsError
from tests.support.compose import ROOT

pytestmark = pytest.mark.services


def test_the_documented_s3_policy_is_enough_and_is_enforced(project, new_bucket, monkeypatch):
    raw, datasets = new_bucket("minio"), new_bucket("minio")
    project.add_three().upload_source(f"{raw}/signs").set(output=f"{datasets}/signs")
    policy = re.search(r"```json\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text(), re.DOTALL)[1]
    policy = policy.replace(":::raw", f":::{raw[5:]}").replace(":::datasets", f":::{datasets[5:]}")
    sts = boto3.Session().client("sts", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    keys = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test", Policy=policy)["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    assert project.run().rows == 3
    assert "Deleted:\n  runs" in project.cli("cleanup", project.file, "--delete", "--orphan-days", 0).stdout
    with pytest.raises(SettingsError, match="access was refused"):
        project.set(output=f"{datasets}/other").run()
