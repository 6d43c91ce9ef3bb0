"""From a path or an s3:// address to its backend."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.schema.errors import SettingsError
from latentprep.store.backend import Backend
from latentprep.store.local import LocalBackend

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Opener = Callable[[str], Backend]


def absolute(location: str, base: Path = Path()) -> str:
    """An s3:// address, or an absolute path, with no slash at the end."""
    if "://" not in location:
        return str((base / Path(location).expanduser()).resolve())
    # The address is not echoed: a wrong one may hold a password.
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", location):
        raise SettingsError("A location must be a local path or s3://bucket/prefix, with no credentials in it.")
    return location.rstrip("/")


def open_backend(location: str, s3_client: "Callable[[], S3Client] | None" = None) -> Backend:
    location = absolute(location)
    if not location.startswith("s3://"):
        return LocalBackend(Path(location))
    from latentprep.store import s3

    return s3.S3Backend(location, (s3_client or s3.default_client)())
