"""Which of a manifest's columns holds the path, the caption and the times."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any

from latentprep.config.dataset_file import ColumnNames
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import ManifestKeys

USUAL = {
    "path": ("path", "file_name", "filename", "file_path", "file", "video", "video_path", "image", "image_path"),
    "caption": ("caption", "captions", "cap", "text", "prompt"),
    "start": ("start", "start_time", "start_sec"),
    "end": ("end", "end_time", "end_sec"),
}
_CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?|\.\d+)")


class NoManifest(SettingsError):
    """A file with none of a manifest's columns."""


class Fields:
    """Follows one manifest's records, whose keys may differ from one to the next."""

    def __init__(self, named: ColumnNames, keys: ManifestKeys) -> None:
        self._required = ("path", "caption") if keys.needs_path else ("caption",)
        self._named = {role: name for role, name in named if name}
        self._roles = {_plain(name): role for role, names in USUAL.items() if role not in self._named for name in names}
        self._roles |= {_plain(key): key for key in keys.details}
        self._roles |= {_plain(name): role for role, name in self._named.items()}
        self._chosen: dict[str, str] = {}
        self._positions: dict[tuple[str, ...], dict[str, int]] = {}

    def is_wanted(self, key: str) -> bool:
        return _plain(key) in self._roles

    def pick(self, keys: tuple[str, ...], values: Sequence[Any]) -> dict[str, Any]:
        """Gives a record's values by role: path, caption and so on."""
        if keys not in self._positions:
            self._positions[keys] = self._locate(keys)
        return {role: values[position] for role, position in self._positions[keys].items()}

    def _locate(self, keys: tuple[str, ...]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, key in enumerate(keys):
            role = self._roles.get(_plain(key))
            if role is None or (key != self._named.get(role) and self._named.get(role) in keys):
                continue
            earlier = self._chosen.setdefault(role, key)
            if role in positions or _plain(earlier) != _plain(key):
                choose = f"Choose with `manifest: {{columns: {{{role}: NAME}}}}`"
                advice = choose if earlier != key and role in USUAL else "Remove one"
                raise SettingsError(f"both {earlier!r} and {key!r} could be the {role} column. {advice}.")
            positions[role] = position
        return positions

    def require_all(self) -> None:
        """Raises if a required column never came. Call it after the last record."""
        if not (lacking := [role for role in (*self._required, *self._named) if role not in self._chosen]):
            return
        role, seen = lacking[0], self._seen()
        found = f"It has {', '.join(repr(key[:40]) for key in seen[:12])}"
        if not seen:
            message = "it has no rows."
        elif role in self._named:
            message = f"it has no column {self._named[role]!r}, which manifest.columns.{role} names. {found}."
        else:
            advice = f"Call one of them {role}, or name it with `manifest: {{columns: {{{role}: NAME}}}}`."
            message = f"it has no {role} column. {found}. {advice}"
        raise SettingsError(message) if self._chosen else NoManifest(message)

    def unread(self) -> Iterator[str]:
        """A message for each column that has no role."""
        for key in self._seen():
            if not self.is_wanted(key):
                close = get_close_matches(_plain(key), self._roles, n=1, cutoff=0.8)
                yield f"{key[:40]!r} is not read." + (f" Did you mean {self._roles[close[0]]}?" if close else "")

    def _seen(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self._positions for key in keys if key))


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]+", "", key.casefold())


def span_of(start: Any, end: Any) -> tuple[float, float]:
    """Parses a start and an end into seconds. An end of 0 stands for the file's own."""
    first, last = _seconds(start), _seconds(end)
    if last is not None and last <= (first or 0):
        raise Rejected("bad_time", f"It ends at {last:g} s, which is not after its start. Correct the times.")
    return first or 0.0, last or 0.0


def _seconds(given: Any) -> float | None:
    text = f"{given:.6f}" if isinstance(given, float) else "" if given is None else str(given).strip()
    if text in ("", "nan"):
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise Rejected("bad_time", f"The comma in the time {text} may mark decimals or thousands. Use a point.")
    if len(text) > 24 or not (clock := _CLOCK.fullmatch(text)):
        raise Rejected("bad_time", f"{text[:24]!r} is not a time. Write seconds, such as 12.5, or 0:01:02.5.")
    return round(3600 * int(clock[1] or 0) + 60 * int(clock[2] or 0) + float(clock[3].replace(",", ".")), 6)
