"""From a path or an s3:// address to its backend."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.config.sections import absolute
from latentprep.store.backend import Backend
from latentprep.store.local import LocalBackend

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

Opener = Callable[[str], Backend]


def open_backend(location: str, s3_client: "Callable[[], S3Client] | None" = None, patient: bool = True) -> Backend:
    """One that is not `patient` waits out no outage."""
    location = absolute(location)
    if not location.startswith("s3://"):
        return LocalBackend(Path(location))
    from latentprep.store import s3

    client = s3_client() if s3_client else s3.default_client(s3.CLIENT_CONFIG if patient else s3.IMPATIENT_CONFIG)
    return s3.S3Backend(location, client, patient)
