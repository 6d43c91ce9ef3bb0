"""Templates -> pages. Every value is escaped, and the pages may load nothing and run only their one script."""

from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from importlib import resources
from typing import Any
from urllib.parse import quote, urlencode

import airflow
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from packaging.version import Version as AirflowVersion
from rich.filesize import decimal

from latentprep.recipes import get_recipe
from latentprep.schema.progress import duration
from latentprep_operators.links import DATASETS_VIEW, PAGES, ui_path

_SCRIPT = resources.files(__package__).joinpath("templates/frame.js").read_text()
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'self'; "
    f"script-src 'sha256-{b64encode(sha256(_SCRIPT.encode()).digest()).decode()}'"
)
# With anything but no-store, Back would show a page from the browser's cache after a logout.
_HEADERS = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-store"}
_DOING = {
    "scan": "listing the source",
    "probe": "measuring new files",
    "extract_quotes": "finding quoted text",
    "plan": "planning the work",
    "layout": "deciding which shards to write",
    "assemble": "writing shards",
    "validate_schema": "checking the shards",
    "check_collator": "checking the shards in the collator",
    "publish": "publishing",
    "export": "updating the exports",
    "cleanup": "finding what is not needed",
}


def link(*parts: str, **query: object) -> str:
    path = ui_path(f"{PAGES}/{'/'.join(quote(part, safe='') for part in parts)}")
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def view_that_follows() -> str:
    """Gives the address of Airflow's Datasets view, if this Airflow keeps the frame's own address at the end of it."""
    return ui_path(DATASETS_VIEW) if AirflowVersion(airflow.__version__) >= AirflowVersion("3.3.2") else ""


def age(then: datetime) -> str:
    seconds = (datetime.now(UTC) - then).total_seconds()
    for length, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, most: int) -> str:
    return text[:most] + " …" * (len(text) > most)


def doing(task: str) -> str:
    """Says in words what a task does."""
    verb, _, subject = task.partition("_")
    by_verb = {"encode": f"encoding with {subject}", "batch": "handing out the work"}
    return _DOING.get(task) or by_verb.get(verb, task)


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"link": link, "ui_path": ui_path, "view_that_follows": view_that_follows}
_templates.globals |= {"get_recipe": get_recipe, "script": Markup(_SCRIPT)}
_templates.filters |= {"age": age, "duration": duration, "counted": counted, "size": decimal, "number": "{:,}".format}
_templates.filters["doing"] = doing
_templates.tests["error"] = lambda value: isinstance(value, Exception)


def page(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status, _HEADERS)
