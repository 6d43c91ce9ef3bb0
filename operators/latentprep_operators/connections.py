"""S3 access through an Airflow connection."""

from functools import partial
from typing import TYPE_CHECKING

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from latentprep.dataset_file import Dataset
from latentprep.errors import SettingsError
from latentprep.store.locations import Opener, open_backend

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def opener_for(dataset: Dataset) -> Opener:
    connection = dataset.aws_conn_id
    return partial(open_backend, s3_client=partial(_s3_client, connection)) if connection else open_backend


def _s3_client(connection: str) -> "S3Client":
    """Made when the task runs, so that the credentials are in no DAG and no XCom."""
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook

    from latentprep.store.s3 import CLIENT_CONFIG

    try:
        BaseHook.get_connection(connection)  # the hook would fall back on the worker's own credentials
    except AirflowNotFoundException:
        raise SettingsError(f"aws_conn_id: Airflow has no connection {connection!r}.") from None
    hook = S3Hook(aws_conn_id=connection)
    client: S3Client = hook.get_client_type(hook.region_name, config=CLIENT_CONFIG.merge(hook.config))
    return client
