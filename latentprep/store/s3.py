"""An S3 prefix as a backend."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from boto3.exceptions import Boto3Error, RetriesExceededError
from botocore import exceptions
from botocore.config import Config

from latentprep.schema.errors import LatentprepError, Missing, NoSpace, PassingFault, SettingsError
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.outages import Outages, Unanswered, usual_patience
from latentprep.store.s3_handover import client_arguments
from latentprep.store.s3_listing import objects_under, read_pages_quickly
from latentprep.store.temporary import DISK_FULL

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

# botocore's tries cover one request, such as a part of a large file. `Outages` repeats the whole call.
CLIENT_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=4 * THREADS,
    connect_timeout=10,
    read_timeout=20,
)
# For a page or the doctor, whom a person is waiting for.
IMPATIENT_CONFIG = CLIENT_CONFIG.merge(Config(connect_timeout=3, read_timeout=10))
_ONE_REQUEST = 32 << 20  # bytes. A larger file is downloaded in several parts at once
_PASSING = (408, 409, 429, 499)  # besides 5xx
# The first follows a pause between signing a request and sending it.
_PASSING_CODES = ("RequestTimeTooSkewed", "RequestTimeout", "IncompleteBody", "NoSuchUpload", "BadDigest")
_FULL_CODES = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    RetriesExceededError,
    OSError,
)
_BAD_SETTINGS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.ParamValidationError,
    exceptions.ProfileNotFound,
)


class _Exists(LatentprepError):
    pass


class _PastTheEnd(LatentprepError):
    pass


def default_client(config: Config = CLIENT_CONFIG) -> "S3Client":
    """A client from boto3's usual settings, AWS_ENDPOINT_URL among them."""
    try:
        return boto3.Session().client("s3", **client_arguments(config))
    except (exceptions.BotoCoreError, ValueError) as error:
        raise SettingsError(f"The AWS settings are not usable: {error}") from error


class S3Backend(Backend):
    def __init__(self, url: str, client: "S3Client", patient: bool = True) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, self._prefix = f"{self.url}/".removeprefix("s3://").partition("/")
        self._client, self.server = client, client.meta.endpoint_url
        self._outages = Outages(self.url, usual_patience() if patient else 0)
        read_pages_quickly(client)

    def read(self, key: str) -> bytes:
        name = self._prefix + key
        return self._call(key, lambda: self._client.get_object(Bucket=self._bucket, Key=name)["Body"].read())

    def read_range(self, key: str, start: int, size: int) -> bytes:
        name, span = self._prefix + key, f"bytes={start}-{start + size - 1}"
        try:
            return self._call(
                key, lambda: self._client.get_object(Bucket=self._bucket, Key=name, Range=span)["Body"].read()
            )
        except _PastTheEnd:
            return b""

    def write(self, key: str, data: bytes) -> None:
        self._call(key, lambda: self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data))

    def create(self, key: str, data: bytes) -> bool:
        name = self._prefix + key
        try:
            self._call(key, lambda: self._client.put_object(Bucket=self._bucket, Key=name, Body=data, IfNoneMatch="*"))
        except _Exists:
            return False
        return True

    def download(self, key: str, path: Path) -> None:
        def fetch() -> None:
            reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
            with closing(reply["Body"]) as body:
                if reply["ContentLength"] <= _ONE_REQUEST:
                    with path.open("wb") as file:
                        shutil.copyfileobj(body, file, 1 << 20)
                    return
            self._client.download_file(self._bucket, self._prefix + key, str(path))

        self._call(key, fetch)

    def upload(self, key: str, path: Path) -> None:
        def send() -> None:
            with path.open("rb") as file:  # upload_file would hide the error's code
                self._client.upload_fileobj(file, self._bucket, self._prefix + key)

        self._call(key, send)

    def stat(self, key: str) -> Entry | None:
        try:
            head = self._call(key, lambda: self._client.head_object(Bucket=self._bucket, Key=self._prefix + key))
        except Missing:
            return None
        return _entry(key, head["ContentLength"], head["LastModified"], head["ETag"])

    def list(self, folder: str = "") -> Iterator[Entry]:
        def ask(**query: Any) -> Any:
            return self._call(folder, lambda: self._client.list_objects_v2(Bucket=self._bucket, **query))

        may_split = not self._bucket.endswith("--x-s3")  # S3 Express takes only whole folders as prefixes
        for item in objects_under(ask, self._prefix + folder, may_split):
            if not item["Key"].endswith("/"):  # a console's stand-in for a folder
                yield _entry(item["Key"].removeprefix(self._prefix), item["Size"], item["LastModified"], item["ETag"])

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while page := tuple(islice(remaining, 1000)):
            self._delete_page(page)

    def _delete_page(self, keys: tuple[str, ...]) -> None:
        reply = self._call(
            keys[0],
            lambda: self._client.delete_objects(
                Bucket=self._bucket, Delete={"Objects": [{"Key": self._prefix + key} for key in keys], "Quiet": True}
            ),
        )
        if failures := reply.get("Errors"):  # reported inside a 200
            raise PassingFault(f"s3://{self._bucket}/{failures[0]['Key']} was not deleted: {failures[0]['Code']}.")

    def _call(self, key: str, request: Callable[[], T]) -> T:
        def once() -> T:
            try:
                return request()
            except (exceptions.BotoCoreError, exceptions.ClientError, Boto3Error, OSError) as error:
                if isinstance(error, OSError) and (error.filename or error.errno in DISK_FULL):
                    raise  # about the local file, which the caller knows
                raise self._translate(key, error) from error

        return self._outages.send(self.url_of(key), once)

    def _translate(self, key: str, error: Exception) -> Exception:
        where = self.url_of(key)
        if isinstance(error, _BAD_SETTINGS):
            return SettingsError(f"{where}: {error}. Check boto3's settings, or the connection named by aws_conn_id.")
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
            return SettingsError(f"{where}: {error}. Set AWS_CA_BUNDLE, or `verify` in the connection's extras.")
        if not isinstance(error, exceptions.ClientError):
            is_the_networks = isinstance(error, _BROKEN_CONNECTION)
            return Unanswered(_in_words(error)) if is_the_networks else PassingFault(f"{where}: {error}")
        status, code = _status(error), error.response.get("Error", {}).get("Code")
        if code == "NoSuchBucket":
            return SettingsError(f"{where}: the bucket {self._bucket} does not exist. Create it first.")
        if status == 507 or code in _FULL_CODES:
            return NoSpace(f"{where}: the bucket is full ({code}). Free some space, as with `latentprep cleanup`.")
        if status in _PASSING or code in _PASSING_CODES or (status and status >= 500 and status != 501):
            named = "" if code == str(status) else f" ({code})"  # the reply to a HEAD has no code of its own
            return Unanswered(f"the server answers {status}{named}")
        if status == 404:
            return Missing(f"{where} does not exist.")
        if status == 412:
            return _Exists()
        if status == 416:
            return _PastTheEnd()
        if status == 501:
            return SettingsError(
                f"{where}: the server does not implement a request that latentprep needs, such as a conditional "
                "write (If-None-Match). Upgrade it, or use another."
            )
        if status in (401, 403):
            return SettingsError(f"{where}: access was refused ({code}). Check the credentials and their permissions.")
        return PassingFault(f"{where}: the server answered {status} ({code}).")


def _in_words(error: Exception) -> str:
    """botocore's own text has the whole address, and nothing on what to do."""
    if isinstance(error, exceptions.ReadTimeoutError | exceptions.ConnectTimeoutError):
        return "the server does not answer"
    if isinstance(error, exceptions.ProxyConnectionError):
        return "the proxy cannot be reached"
    if isinstance(error, exceptions.EndpointConnectionError):
        return "the server cannot be reached"
    if isinstance(error, exceptions.SSLError):
        return "no TLS connection to the server holds"
    return f"the server's answer breaks off ({type(error).__name__})"


def _status(error: Exception) -> int | None:
    if isinstance(error, exceptions.ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return None


def _entry(key: str, size: int, modified: datetime, etag: str) -> Entry:
    # Whole seconds, because HEAD gives no more while a listing does.
    return Entry(key, size, modified.timestamp(), f"{size}:{int(modified.timestamp())}:{etag}")
