"""What the doctor reports, and how one failed trial becomes a finding without stopping the others."""

from collections.abc import Callable, Iterator
from typing import Literal

from pydantic import BaseModel

from latentprep.schema.errors import LatentprepError

State = Literal["ok", "warning", "problem", "not tried"]
Results = Iterator[tuple[State, str]]  # what a trial gives: each state, and its detail


class Finding(BaseModel, frozen=True):
    """The fields are public, since --json prints them. A problem's detail includes its cure."""

    subject: str
    state: State
    detail: str


def attempt(subject: str, trial: Callable[[], Results]) -> Iterator[Finding]:
    """Runs a trial. What it raises is a problem with its subject."""
    try:
        for state, detail in trial():
            yield Finding(subject=subject, state=state, detail=detail)
    except (LatentprepError, OSError) as error:
        yield Finding(subject=subject, state="problem", detail=str(error).removeprefix(f"{subject}: "))
    except ImportError as error:
        extra = "docker" if error.name == "docker" else "encode"
        yield Finding(subject=subject, state="problem", detail=f"{error}. Install latentprep with its `{extra}` extra.")
