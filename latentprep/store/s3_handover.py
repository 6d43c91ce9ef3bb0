"""Hands a worker's S3 settings to a container, as variables.

A worker may have them from an Airflow connection, from ~/.aws/config or from its own variables. So they are read from
the client that all those led to. boto3 has no variable for most of them, so the container's client reads ours.
"""

import json
import os
import re
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, TYPE_CHECKING, Any

from botocore import UNSIGNED
from botocore.config import Config

from latentprep.schema.errors import SettingsError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_SETTINGS, _PROXIES, _CA_BUNDLE = "LATENTPREP_S3_SETTINGS", "LATENTPREP_S3_PROXIES", "LATENTPREP_S3_CA_BUNDLE_{}"
_PIECE = 100_000  # characters. Linux allows a variable 128 KiB, and a system's bundle is larger
_COPIED = (
    "request_checksum_calculation",
    "response_checksum_validation",
    "connect_timeout",
    "read_timeout",
    "retries",
    "tcp_keepalive",
)
# Naming one of these would stop boto3 from following a bucket to its region.
_AWS_OWN_ENDPOINT = r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?"


def plain_variables(client: "S3Client") -> dict[str, str]:
    """All of the client's settings that are not secret."""
    config: Any = client.meta.config
    options = {name: getattr(config, name) for name in _COPIED}
    # The endpoint already says whether it is dual-stack, and botocore refuses to be told both.
    options["s3"] = {name: value for name, value in (config.s3 or {}).items() if name != "use_dualstack_endpoint"}
    if config.signature_version != "s3v4":  # naming the usual one would turn off botocore's choice by bucket
        options["signature_version"] = "unsigned" if config.signature_version is UNSIGNED else config.signature_version

    # Nothing public says which of an argument, a profile and two variables won.
    verify: bool | str = client._endpoint.http_session._verify  # type: ignore[attr-defined]
    variables = {_SETTINGS: json.dumps({"options": options, "verify": verify is not False})}
    if isinstance(verify, str) and client.meta.endpoint_url.startswith("https://"):
        variables |= _bundle_in_pieces(Path(verify))
    if client.meta.region_name:
        variables["AWS_DEFAULT_REGION"] = client.meta.region_name
    if not re.fullmatch(_AWS_OWN_ENDPOINT, client.meta.endpoint_url):
        variables["AWS_ENDPOINT_URL"] = client.meta.endpoint_url
    return variables


def secret_variables(client: "S3Client") -> dict[str, str]:
    """The proxies that the client was given, whose addresses may hold a password."""
    config: Any = client.meta.config
    return {_PROXIES: json.dumps(config.proxies)} if config.proxies else {}


def client_arguments(config: Config) -> dict[str, Any]:
    """Arguments for a boto3 client: `config`, with the settings that a worker handed to this process laid over it."""
    if _SETTINGS not in os.environ:
        return {"config": config}
    settings = json.loads(os.environ[_SETTINGS])
    options = settings["options"] | {"proxies": json.loads(os.environ.get(_PROXIES, "null"))}
    if options.get("signature_version") == "unsigned":
        options["signature_version"] = UNSIGNED
    pieces = (os.environ.get(_CA_BUNDLE.format(number), "") for number in count())
    bundle = "".join(takewhile(bool, pieces))
    return {
        "config": config.merge(Config(**options)),
        "verify": _as_file(bundle).name if bundle else settings["verify"],
    }


def _bundle_in_pieces(path: Path) -> dict[str, str]:
    """The bundle travels as text, since a worker's path means nothing to a pod or to another container.

    Only its certificates are taken, because a PEM file may hold a private key too.
    """
    try:
        files = sorted(path.glob("*.[0-9]")) if path.is_dir() else [path]  # OpenSSL reads a folder by these names
        content = b"".join(file.read_bytes() for file in files)
    except OSError as error:
        raise SettingsError(f"The CA bundle for S3, {path}, cannot be read: {error.strerror}.") from error
    certificates = re.findall(rb"-----BEGIN ((?:TRUSTED )?CERTIFICATE)-----([\w\s+/=]+)", content)
    text = b"".join(b"-----BEGIN %b-----%b-----END %b-----\n" % (kind, body, kind) for kind, body in certificates)
    starts = range(0, len(text), _PIECE)
    return {_CA_BUNDLE.format(number): text[start : start + _PIECE].decode() for number, start in enumerate(starts)}


@cache
def _as_file(text: str) -> IO[bytes]:
    """The cache keeps the file until the process ends."""
    file = NamedTemporaryFile(suffix=".pem", buffering=0)  # noqa: SIM115
    file.write(text.encode())
    return file
