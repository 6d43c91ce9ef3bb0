"""A record's other columns: those that make its path, those that `select.where` tests, and those that rows keep."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from latentprep.config.reading import PLACEHOLDER, Range, Reading
from latentprep.schema.errors import Rejected
from latentprep.sources.cells import filled, unprinted
from latentprep.sources.names import plain
from latentprep.sources.pairs import pair_in

MAX_KEPT_BYTES = 100_000  # of one record
_NOTHING = ("nan", "null", "none", "n/a", "na", "<na>", "#n/a")
# No leading zero or plus sign: "007" and "+4420" are names, which a number would spoil.
_WHOLE, _DECIMAL = re.compile(r"-?(0|[1-9]\d*)"), re.compile(r"-?(0|[1-9]\d*)?(\.\d+|\.?)([eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")  # 1,000 may be a thousand


class Cells:
    """One record's values by column, in any spelling of its name. An empty one is None."""

    def __init__(self, keys: tuple[str, ...], values: Sequence[Any]) -> None:
        self.keys, self._values = keys, values

    def __getitem__(self, column: str) -> Any:
        position = position_of(self.keys, column)
        return None if position is None else filled(self._values[position])

    def by_window(self, windows: int) -> list["Cells"]:
        """In a record that lists its windows, as Panda-70M's do, a list with an item for each is taken apart."""
        lists = [found if isinstance(found := unprinted(cell), list) else [] for cell in self._values]
        if windows == 1 and not any(len(items) == 1 and pair_in(items[0]) for items in lists):
            return [self]
        pairs = zip(self._values, lists, strict=True)
        columns = (items if len(items) == windows else [cell] * windows for cell, items in pairs)
        return [Cells(self.keys, values) for values in zip(*columns, strict=True)]


@lru_cache(1024)
def position_of(keys: tuple[str, ...], column: str) -> int | None:
    if column in keys:
        return keys.index(column)
    return next((position for position, key in enumerate(keys) if plain(key) == plain(column)), None)


def path_from(template: str, cells: Cells) -> str | None:
    """Fills in manifest.path, or gives None if one of its cells is empty. Nothing in it is evaluated."""
    if any(type(cells[column]) not in (str, int, float) for column, _ in PLACEHOLDER.findall(template)):
        return None

    def text(found: re.Match[str]) -> str:
        value = cells[found[1]]
        whole = int(value) if isinstance(value, float) and value.is_integer() else value  # as pandas widens ids
        if not found[2]:
            return str(whole).strip()
        return str(whole).strip().removesuffix(".0").rjust(int(found[2].rstrip("d") or 0), "0")

    return PLACEHOLDER.sub(text, template)


class OtherColumns:
    """Follows a source's records, and learns which columns they have and the types of those that are kept."""

    def __init__(self, settings: Reading) -> None:
        self._where, self._keep = settings.select.where, settings.manifest.kept
        self.wanted = bool(self._where or self._keep)
        self.seen: dict[str, None] = {}
        self.types: dict[str, str] = {}  # of the kept columns that have had a value, by their names in the rows

    def failed_by(self, cells: Cells) -> str | None:
        """Names the first column of `where` whose condition a record does not meet. Raises Rejected."""
        if self.wanted and len(self.seen) < 10_000:
            self.seen |= dict.fromkeys(filter(None, cells.keys))
        return next((column for column, due in self._where.items() if not _meets(column, cells[column], due)), None)

    def kept(self, cells: Cells, is_table: bool) -> str:
        """Gives the kept values as JSON. A table has only texts, so there the look of a cell says its type."""
        values = {name: _plain_value(cells[column]) for column, name in self._keep}
        for name, value in values.items():
            if kind := _type_of(value, is_table):
                self.types[name] = widest([self.types.get(name, kind), kind])
        text = json.dumps(values, ensure_ascii=False).encode(errors="replace") if values else b""
        if len(text) > MAX_KEPT_BYTES:
            raise Rejected("bad_line", f"Its kept columns take over {MAX_KEPT_BYTES:,} bytes. Keep fewer.")
        return text.decode()

    def lacks(self, column: str) -> bool:
        return position_of(tuple(self.seen), column) is None

    def in_words(self) -> str:
        if not self.seen:
            return "It has no manifest, and no .json files beside its clips"
        return f"Its columns are: {', '.join(key[:40] for key in list(self.seen)[:60])}"


def widest(types: Iterable[str]) -> str:
    """The type that holds values of all these."""
    found = set(types)
    return "float64" if found == {"int64", "float64"} else found.pop() if len(found) == 1 else "string"


def _plain_value(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, list | Mapping):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value if isinstance(value, str | int | float | None) else str(value)


def _type_of(value: Any, is_table: bool) -> str | None:
    if isinstance(value, str):
        if not is_table:
            return "string"
        if value.lower() in (*_NOTHING, "true", "false"):
            return None if value.lower() in _NOTHING else "bool"
        if _WHOLE.fullmatch(value):
            return "int64" if len(value) < 20 and abs(int(value)) < 2**63 else "string"
        is_decimal = _DECIMAL.fullmatch(value) or _DECIMAL_COMMA.fullmatch(value)
        return "float64" if is_decimal and _number(value) is not None else "string"
    if type(value) is int and abs(value) >= 2**63:
        return "string"
    return {bool: "bool", int: "int64", float: "float64"}.get(type(value))


def _meets(column: str, cell: Any, due: Range | Sequence[Any]) -> bool:
    """An empty cell meets no condition. A list meets a list of values if one of its items does."""
    if not isinstance(due, Range):
        items = found if isinstance(found := unprinted(cell), list) else [cell]
        return any(_is_same(item, value) for item in items for value in due)
    if cell is None or str(cell).lower() in _NOTHING:
        return False
    if (number := _number(cell)) is None:
        raise Rejected("bad_line", f"Its {column} is {str(cell)[:40]!r}, and select.where needs a number. Correct it.")
    return (due.min is None or number >= due.min) and (due.max is None or number <= due.max)


def _is_same(cell: Any, value: Any) -> bool:
    if cell is None:
        return False
    if isinstance(value, bool):
        return str(cell).lower() in (("true", "1") if value else ("false", "0"))
    # Long ids are compared as texts, since floats would merge them.
    is_exact = not isinstance(value, str) and abs(value) < 2**53
    return str(cell).strip() == str(value) or (is_exact and _number(cell) == value)


def _number(cell: Any) -> float | None:
    try:
        number = float(cell.replace(",", ".") if isinstance(cell, str) and _DECIMAL_COMMA.fullmatch(cell) else cell)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
