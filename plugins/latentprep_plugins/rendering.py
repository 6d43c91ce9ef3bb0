"""Templates -> pages. Every value is escaped, and the pages may load nothing and run no script."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from latentprep.recipes import get_recipe
from latentprep.schema.progress import duration
from latentprep_operators.links import PAGES, ui_path

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'",
    "Cache-Control": "private, no-cache",
}


def link(*parts: str, **query: object) -> str:
    path = ui_path(f"{PAGES}/{'/'.join(quote(part, safe='') for part in parts)}")
    return f"{path}?{urlencode(query)}" if query else path


def age(then: datetime) -> str:
    seconds = (datetime.now(UTC) - then).total_seconds()
    for length, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"link": link, "get_recipe": get_recipe}
_templates.filters |= {"age": age, "duration": duration, "counted": counted, "size": decimal, "number": "{:,}".format}
_templates.tests["error"] = lambda value: isinstance(value, Exception)


def page(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status, _HEADERS)
