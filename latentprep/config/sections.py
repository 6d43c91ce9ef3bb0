"""What every part of a dataset file shares."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from latentprep.schema.errors import SettingsError

Text = Annotated[str, Field(min_length=1)]
# An address that has lost a slash, as it does in a pathlib.Path, would otherwise pass for a folder named "s3:".
_ADDRESS = re.compile(r".*://|[a-z][a-z0-9+]+:[/\\]|s3:", re.IGNORECASE | re.DOTALL)


class Section(BaseModel, frozen=True, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """A key with nothing after it, as when its lines are commented out, takes its default."""
        if not isinstance(given, dict):
            raise ValueError("must be a map of keys and values")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                close = [] if key == "include" else get_close_matches(str(key), known, n=1)  # not its opposite, exclude
                hint = f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(known)}."
                raise ValueError(f"unknown key {key!r}. {hint}")
        return {key: value for key, value in given.items() if value is not None}


def absolute(location: str, base: Path = Path()) -> str:
    """Spells a location as an s3:// address or an absolute path, with no slash at the end."""
    if not _ADDRESS.match(location):
        return str((base / Path(location).expanduser()).resolve())
    # The address is not echoed: a wrong one may hold a password.
    if not re.fullmatch(r"s3://[\w.-]+(/.*)?", location):
        raise SettingsError("A location must be a local path or s3://bucket/prefix, with no credentials in it.")
    return location.rstrip("/")


def local_path(given: str | os.PathLike[str], what: str = "The dataset file", advice: str = "") -> Path:
    """Gives the path for something that can only be on this machine, and refuses an address such as s3://bucket."""
    if _ADDRESS.match(os.fspath(given)):
        raise SettingsError(f"{what} must be a local path, and not an address such as s3://. {advice}".strip())
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib's raises for a name such as ~draft.yaml)
