"""Which of a manifest's columns holds the path, the caption and the times."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from latentprep.config.reading import PLACEHOLDER, Reading
from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.names import plain
from latentprep.sources.other_columns import Cells, path_from, position_of
from latentprep.sources.spans import Span
from latentprep.sources.windows import Column, WindowColumns

USUAL = {
    "path": ("path", "file_name", "filename", "file_path", "file", "video", "video_path", "image", "image_path"),
    "caption": ("caption", "captions", "cap", "text", "prompt"),
}
# The first of these stands in where a record has none of the usual names.
_LESS_USUAL = {
    "path": (
        *("media_path", "video_file", "image_file", "clip_path", "media", "video_name", "image_name", "clip_name"),
        *("clip", "clip_id", "video_id", "image_id"),
    ),
    "caption": ("sentences", "sentence", "prompts", "description", "tags"),
}
_STAND_INS = {role: [plain(name) for name in names] for role, names in _LESS_USUAL.items()}


class NoManifest(SettingsError):
    """A file with none of a manifest's usual columns."""


class _Layout(NamedTuple):
    positions: dict[str, int]  # by role
    others: list[Column]


class Fields:
    """Follows one manifest's records, whose keys may differ from one to the next."""

    def __init__(self, reading: Reading, keys: ManifestKeys) -> None:
        settings, self._template = reading.manifest, reading.manifest.path
        self._in_path = [column for column, _ in PLACEHOLDER.findall(self._template or "")]
        self._others = set(map(plain, [*(column for column, _ in settings.kept), *reading.select.where]))
        self._required = ("path", "caption") if keys.needs_path and not self._template else ("caption",)
        self._optional = () if reading.captions.default is None else ("caption",)
        # A recipe with keys of its own is for stills, and warns of every key that is not read.
        self.windows = WindowColumns(settings, insists=not keys.details)
        self._ignored = set(map(plain, settings.columns.ignore))
        self._named: dict[str, str] = {role: name for role in USUAL if (name := getattr(settings.columns, role))}
        self._roles = {plain(name): role for role, names in USUAL.items() if role not in self._named for name in names}
        self._roles = {name: role for name, role in self._roles.items() if not (self._template and role == "path")}
        self._roles |= {plain(key): key for key in keys.details}
        self._roles = {name: role for name, role in self._roles.items() if name not in self._ignored}
        self._roles |= {plain(name): role for role, name in self._named.items()}
        self._stand_ins = {role: _STAND_INS[role] for role in self._required if role not in self._named}
        self._chosen: dict[str, str] = {}  # by role, the column with a usual or given name
        self.stood_in: dict[str, str] = {}  # by role, the less usual name
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self.is_guessed = False  # whether the file is less surely meant for a manifest
        self.has_bare_texts = False

    def is_usual(self, key: str) -> bool:
        return plain(key) in self._roles or plain(key) in map(plain, self._in_path)

    def is_wanted(self, key: str) -> bool:
        """Whether a column is read, or may be."""
        is_stand_in = any(plain(key) in names for names in self._stand_ins.values())
        return self.is_usual(key) or is_stand_in or plain(key) in self._others or self.windows.may_read(key)

    def name_of(self, role: str) -> str:
        """Gives a key under which a value gets this role."""
        return self._named.get(role, role)

    def role_of(self, key: str) -> str | None:
        return self._roles.get(plain(key))

    def is_caption(self, key: str) -> bool:
        return self.role_of(key) == "caption" or plain(key) in ("sentence", "sentences")

    def pick(self, keys: tuple[str, ...], values: Sequence[Any]) -> dict[str, Any]:
        """Gives a record's values by role: path, caption and the recipe's own."""
        row = {role: values[position] for role, position in self._layout(keys).positions.items()}
        return row | {"path": path_from(self._template, Cells(keys, values))} if self._template else row

    def spans(self, keys: tuple[str, ...], values: Sequence[Any]) -> list[Span]:
        return self.windows.spans(self._layout(keys).others, values)

    def _layout(self, keys: tuple[str, ...]) -> _Layout:
        if keys not in self._layouts:
            positions = self._locate(keys)
            # Times in a file's name are those at which it was cut from a longer one.
            in_path = [at for column in self._in_path if (at := position_of(keys, column)) is not None]
            self._layouts[keys] = _Layout(positions, self.windows.columns_among(keys, [*positions.values(), *in_path]))
        return self._layouts[keys]

    def _locate(self, keys: tuple[str, ...]) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, key in enumerate(keys):
            role = self.role_of(key)
            if role is None or (key != self._named.get(role) and self._named.get(role) in keys):
                continue
            earlier = self._chosen.setdefault(role, key)
            if role in positions or plain(earlier) != plain(key):
                choose = f"Choose with `manifest: {{columns: {{{role}: NAME}}}}`"
                advice = choose if earlier != key and role in USUAL else "Remove one"
                raise SettingsError(f"both {earlier!r} and {key!r} could be the {role} column. {advice}.")
            positions[role] = position
        names = [plain(key) if plain(key) not in self._ignored else "" for key in keys]
        for role, stand_ins in self._stand_ins.items():
            if role not in self._chosen and (found := next((name for name in stand_ins if name in names), None)):
                positions[role], self.is_guessed = names.index(found), True
                self.stood_in[role] = keys[positions[role]]
        return positions

    def require_all(self) -> None:
        """Raises if a required column never came. Call it after the last record."""
        seen, named = self._seen(), self._named | self.windows.required
        if seen and (column := next((each for each in self._in_path if position_of((*seen,), each) is None), None)):
            listed = ", ".join(key[:40] for key in seen[:60])
            raise SettingsError(f"it has no column {column!r}, which manifest.path names. Its columns are: {listed}.")
        lacking = [role for role in self._required if role not in {*self._chosen, *self.stood_in, *self._optional}]
        lacking += [role for role, name in named.items() if plain(name) not in map(plain, seen)]
        if not lacking:
            return
        role, found = lacking[0], f"It has {', '.join(repr(key[:40]) for key in seen[:12])}"
        if not seen:
            message = "it has no rows."
        elif role in named:
            message = f"it has no column {named[role]!r}, which manifest.columns.{role} names. {found}."
        else:
            advice = f"Call one of them {role}, or name it with `manifest: {{columns: {{{role}: NAME}}}}`."
            message = f"it has no {role} column. {found}. {advice}"
        raise SettingsError(message) if self._chosen or self._template else NoManifest(message)

    def without_captions(self) -> str | None:
        """Gives a message if no record had a caption column, which a default allows. Call it after the last record."""
        if "caption" in {*self._chosen, *self.stood_in}:
            return None
        found = f"It has no caption column among {', '.join(repr(key[:40]) for key in self._seen()[:12])}"
        return f"{found}, so every input gets the default. To name one, set `manifest: {{columns: {{caption: NAME}}}}`."

    def unread(self) -> Iterator[str]:
        """A message for each column that has no role."""
        unread = (each for layout in self._layouts.values() for each in layout.others if each.name)
        for key in dict.fromkeys(each.name for each in unread if not (each.meaning and each.meaning.is_sure)):
            if not self.is_usual(key) and plain(key) not in self._others:
                close = get_close_matches(plain(key), self._roles, n=1, cutoff=0.8)
                yield f"{key[:40]!r} is not read." + (f" Did you mean {self._roles[close[0]]}?" if close else "")

    def _seen(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self._layouts for key in keys if key))
