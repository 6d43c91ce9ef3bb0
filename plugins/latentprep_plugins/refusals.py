"""The page that each kind of error becomes."""

from typing import Any
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError

from latentprep.schema.errors import LatentprepError, Missing, PassingFault
from latentprep_operators.links import DATASETS_VIEW, ui_path
from latentprep_plugins.access import FileIsBroken
from latentprep_plugins.rendering import page


def _refused(_: Request, error: HTTPException) -> Response:
    # Airflow answers 403 to a token that it cannot verify, as after a logout or a restart.
    if error.status_code == 401 or "JWT" in error.detail:
        login = f"{ui_path('/api/v2/auth/login')}?{urlencode({'next': ui_path(DATASETS_VIEW)})}"
        return page("login", error.status_code, login=login)
    title = "Not allowed" if error.status_code == 403 else "Not found"
    return page("message", error.status_code, title=title, message=error.detail)


def _malformed(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return page("message", 400, title="That address is wrong", message=f"{first['loc'][-1]}: {first['msg']}.")


def _broken(_: Request, error: FileIsBroken) -> Response:
    advice = "Its versions are untouched, and training jobs can read them. These pages come back once it is mended."
    return page("message", 409, title="The dataset file has a mistake", message=str(error), advice=advice)


def _unreadable(_: Request, error: LatentprepError) -> Response:
    if isinstance(error, PassingFault):
        advice = "Airflow's API server reads the store itself. Check that it can reach it, and reload."
        return page("message", 503, title="The store cannot be reached", message=str(error), advice=advice)
    is_missing = isinstance(error, Missing)
    advice = "A refresh mends the newest version, and the command latentprep mend the shards of any." * is_missing
    return page("message", 502, title="The store cannot be read", message=str(error), advice=advice)


HANDLERS: dict[int | type[Exception], Any] = {
    HTTPException: _refused,
    RequestValidationError: _malformed,
    FileIsBroken: _broken,
    LatentprepError: _unreadable,
}
