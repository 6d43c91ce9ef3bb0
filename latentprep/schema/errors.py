"""Every error that latentprep raises, sorted by what the caller should do about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_OF_THE_ENCODE_EXTRA = {"av", "PIL", "diffusers", "transformers", "huggingface_hub"}


class LatentprepError(Exception):
    """The root. Unless a subclass says otherwise, trying again will not help."""

    report: Any = None  # from `latentprep.run`, the report of a run that got far enough to have one


class SettingsError(LatentprepError):
    """A wrong call, dataset file, checkpoint or credential."""


class PassingFault(LatentprepError):
    """An outage or a full disk. Trying again may help, and nothing is remembered as bad."""


class NoSpace(PassingFault):
    """A full disk, bucket or quota."""


class Missing(LatentprepError):
    """A key that is not in the store or the source."""


class DataError(LatentprepError, ValueError):
    """Stored bytes that are damaged, or are not what they claim to be."""


class NewerFormat(LatentprepError):
    """Something that a later release of latentprep stored."""


class RunFailed(LatentprepError):
    """A guard or a check stopped the run. The newest version stays as it was."""


class Held(RunFailed):
    """A scheduled run that has nothing to do until a person has acted."""


class StartAgain(LatentprepError):
    """What the run planned from no longer holds. A new run will do only the work that is still missing."""


class Rejected(LatentprepError):
    """One input cannot become a row. The rest of the run goes on."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


@contextmanager
def as_our_errors() -> Iterator[None]:
    """For entry points. It turns the two kinds of failure that can come from anywhere into errors of ours."""
    try:
        yield
    except OSError as error:  # such as a full temporary folder
        raise PassingFault(str(error)) from error
    except ModuleNotFoundError as error:
        if error.name not in _OF_THE_ENCODE_EXTRA:
            raise
        raise SettingsError(f"This command needs {error.name}. Install latentprep with its `encode` extra.") from error
