"""What a manifest's cell holds: nothing, one value, or a list that a program has printed into it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_STARTS_AS_LIST = re.compile(r"\s*(?:(?:np\.|numpy\.)?(?:array|list|tensor)\(\s*)?[\[({]")
_STARTS_AS_TEXTS = re.compile(r"""\s*(?:array\()?\[\s*[ub]?['"]""")
_ENDS_AS_TEXTS = re.compile(r"""['"]\s?\](?:,\s*(?:shape|dtype)=[^\]]{0,80})?\)?$""")
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<dtype>,\s*dtype=(?:'[^']*'|[\w.]+))
        | (?P<value>u?'(?:[^'\\]|\\.)*'|u?"(?:[^"\\]|\\.)*"|[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d+)?(?![\w.]))
        | (?P<nothing>None|null|nan|NaN)
        | (?P<opens>[\[({]|(?:(?:np|numpy)\.\w+|array|list|tensor)\()
        | (?P<closes>[\])}])
        | (?P<between>[,:])
    )""",
    re.VERBOSE | re.DOTALL,
)


def filled(given: Any) -> Any:
    """Gives None for an empty cell, in any of the ways that one is written. pandas writes NaN."""
    return None if given == [] or given != given or (isinstance(given, str) and not given.strip()) else given


def unprinted(given: Any) -> Any:
    """Gives the list or dict that a text is the JSON, Python or numpy print of. Anything else is given back."""
    if not isinstance(given, str) or not _STARTS_AS_LIST.match(given):
        return given
    with suppress(ValueError, RecursionError):
        return json.loads(given)
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
            found = ast.literal_eval(_as_python(given.strip()))
        if isinstance(found, list | tuple | dict):
            return _with_lists(found)
    return given


def is_broken_list(text: str) -> bool:
    """Whether a text that could not be read as a list of texts was meant for one, as when numpy has shortened it."""
    is_open = "]" not in text  # unlike: ["OPEN", "SHUT"] on two signs
    return bool(_STARTS_AS_TEXTS.match(text)) and (is_open or bool(_ENDS_AS_TEXTS.search(text.rstrip()[-100:])))


def _as_python(text: str) -> str:
    """Removes numpy's wrappers, and adds the commas that it leaves out: Python would join 'a' 'b' into one text."""
    pieces, position, follows_value = [], 0, False
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise ValueError
        kind, position = token.lastgroup or "", token.end()
        if kind == "dtype":
            continue
        if follows_value and kind in ("value", "nothing", "opens"):
            if not token[0][0].isspace():
                raise ValueError
            pieces.append(",")
        pieces.append("None" if kind == "nothing" else token[kind][-1] if kind == "opens" else token[kind])
        follows_value = kind in ("value", "nothing", "closes")
    if _has_several_at_top(pieces):
        raise ValueError
    return "".join(pieces)


def _has_several_at_top(pieces: list[str]) -> bool:
    depth = 0
    for piece in pieces[:-1]:
        depth += (piece in ("[", "(", "{")) - (piece in ("]", ")", "}"))
        if not depth:
            return True
    return False


def _with_lists(value: Any) -> Any:
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value
