"""Credentials from Airflow connections. They are fetched when a task runs, so they are in no DAG and no XCom."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook, Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.store.locations import Opener, open_backend

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def opener_for(dataset: Dataset, patient: bool = True) -> Opener:
    """All that it opens shares one client, since making one takes a connection lookup and a tenth of a second."""
    return partial(open_backend, s3_client=cache(partial(_s3_client, dataset, patient)), patient=patient)


def plain_variables(dataset: Dataset) -> dict[str, str]:
    """Tells a container which servers this worker uses, and how it talks to them. None of it is secret."""
    from latentprep.store import outages, s3_handover

    names = ("HF_ENDPOINT", "AWS_EC2_METADATA_DISABLED", outages.PATIENCE)
    variables = {name: os.environ[name] for name in names if os.getenv(name)}
    return variables | (s3_handover.plain_variables(_s3_client(dataset)) if _uses_s3(dataset) else {})


def secret_variables(dataset: Dataset, with_s3_keys: bool) -> dict[str, str]:
    """The secrets that a container needs. Each is masked in the task's log from here on."""
    from latentprep.store import s3_handover

    secrets = _hub_token(dataset)
    if _uses_s3(dataset):
        secrets |= _masked(**s3_handover.secret_variables(_s3_client(dataset)))
        secrets |= _s3_keys(dataset) if with_s3_keys else {}
    return secrets


def _s3_keys(dataset: Dataset) -> dict[str, str]:
    import boto3

    session = _hook(dataset.aws_conn_id).get_session() if dataset.aws_conn_id else boto3.Session()
    if (credentials := session.get_credentials()) is None:
        return {}
    keys = credentials.get_frozen_credentials()
    secrets = _masked(AWS_SECRET_ACCESS_KEY=keys.secret_key, AWS_SESSION_TOKEN=keys.token)
    return {"AWS_ACCESS_KEY_ID": str(keys.access_key), **secrets}


def _hub_token(dataset: Dataset) -> dict[str, str]:
    if not dataset.hub_conn_id:
        return {}
    if not (token := _connection("hub_conn_id", dataset.hub_conn_id).password):
        raise SettingsError(f"hub_conn_id: put the token in the password of the connection {dataset.hub_conn_id!r}.")
    return _masked(HF_TOKEN=token)


@contextmanager
def hub_token_set(dataset: Dataset) -> Iterator[None]:
    """Lets a step reach the hub from this process."""
    secrets = _hub_token(dataset)
    before = {name: os.environ[name] for name in secrets if name in os.environ}
    os.environ.update(secrets)
    try:
        yield
    finally:
        for name in secrets:
            del os.environ[name]
        os.environ.update(before)


def _masked(**variables: str | None) -> dict[str, str]:
    present = {name: value for name, value in variables.items() if value}
    for value in present.values():
        mask_secret(value)
    return present


def _uses_s3(dataset: Dataset) -> bool:
    return any(place.startswith("s3://") for _, place in [("output", dataset.output), *dataset.places_read])


def _connection(key: str, name: str) -> Connection:
    try:
        return BaseHook.get_connection(name)
    except AirflowNotFoundException:
        raise SettingsError(f"{key}: Airflow has no connection {name!r}.") from None


def _hook(name: str) -> Any:
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    _connection("aws_conn_id", name)  # the hook would fall back on the worker's own credentials
    return S3Hook(aws_conn_id=name)


def _s3_client(dataset: Dataset, patient: bool = True) -> "S3Client":
    from latentprep.store.s3 import CLIENT_CONFIG, IMPATIENT_CONFIG, default_client

    config = CLIENT_CONFIG if patient else IMPATIENT_CONFIG
    if not dataset.aws_conn_id:
        return default_client(config)
    hook = _hook(dataset.aws_conn_id)
    client: S3Client = hook.get_client_type(hook.region_name, config=config.merge(hook.config))
    return client
