"""A manifest's records -> inputs."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from posixpath import dirname
from typing import Any

from pydantic_core import from_json

from latentprep.config.reading import Reading
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import NO_FILE, Attachment, ManifestKeys, Notice, Sample, sample_id
from latentprep.sources.cells import filled, is_broken_list, unprinted
from latentprep.sources.fields import Fields
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing
from latentprep.sources.names import stem_of, suffix_of
from latentprep.sources.objects import Record, about_one_file, with_parts_spread
from latentprep.sources.other_columns import Cells, OtherColumns
from latentprep.sources.records import read_records
from latentprep.sources.spans import Span
from latentprep.store.scratch import Counts

MAX_ATTACHMENTS = 16


class ManifestReader:
    """Adds one or more manifests to `listing`."""

    def __init__(self, files: SourceFiles, settings: Reading, keys: ManifestKeys) -> None:
        self.files, self._settings, self._keys = files, settings, keys
        self.listing = Listing(columns=OtherColumns(settings))
        self.split = ""  # of what is added next, if its folder says
        self._inputs = Counts()  # by file

    def folder_of(self, manifest: str) -> str:
        """Names the folder that a manifest's paths start at."""
        return "" if self._settings.manifest.root else dirname(manifest)

    def read(self, manifest: str, folders: Sequence[str]) -> None:
        """A path starts at the first of `folders` that holds it."""
        fields = Fields(self._settings, self._keys)
        with self.about(manifest):
            self.add(manifest, read_records(self.files, manifest, fields), folders, fields)
            fields.require_all()
        self.listing.is_guessed |= fields.is_guessed
        self.listing.has_bare_texts |= fields.has_bare_texts
        if detail := fields.without_captions():
            self.listing.is_guessed = True  # a table of scores beside caption files is no manifest
            self.listing.warn(manifest, "default_caption", detail)
        if (column := fields.stood_in.get("caption")) and not fields.is_caption(column):
            advice = f"If that is meant, set `manifest: {{columns: {{caption: {column}}}}}`."
            self.listing.warn(manifest, "guessed_column", f"Its column {column!r} is taken for the caption. {advice}")
        if self._keys.details:  # they are optional, so a misspelt one would quietly give another sample
            for detail in islice(fields.unread(), 20):
                self.listing.warn(manifest, "unread_key", detail)

    @contextmanager
    def about(self, manifest: str) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            raise type(error)(f"{self.files.url_of(manifest)}: {error}") from None

    def add_sidecar(self, name: str, sidecar: str, text: str) -> None:
        """Adds a clip whose caption is in a JSON file of its own."""
        try:
            content = from_json(text)
        except ValueError as error:
            self.listing.reject(name, "bad_caption", f"{sidecar} is not valid JSON: {error}.")
            return
        fields = Fields(self._settings, self._keys)
        records = [record._replace(where="The caption") for record in about_one_file(name, content, fields)]
        if not any(_has_caption(record, fields) for record in records):
            self.add_clip(name, None, text, sidecar)
            return
        try:
            self.add(sidecar, records, [""], fields)
        except SettingsError as error:  # one clip's file stops no other's
            self.listing.reject(name, "bad_caption", f"In {sidecar}, {error}", self._inputs.add(name))

    def add_clip(self, name: str, caption: str | None, about: str, json_name: str | None) -> None:
        """Adds a clip with the text of its caption file, if it has one. `about` is that of the JSON file beside it."""
        try:
            cells = _cells_in(about, json_name)
            if self._is_excluded(name, 0, cells, exists=True):
                return
            if (caption := self._or_default(caption)) is None:
                lacking = json_name or "It"
                raise Rejected("no_caption", f"{lacking} has no caption. Write one in {stem_of(name)}.txt.")
            kept = self.listing.columns.kept(cells, is_table=False)
            sample = Sample(sample_id(name), name, caption, kept=kept, folder_split=self.split)
            self.listing.add(sample, {name: self.files.stamp(name)})
        except Rejected as why:
            self.listing.reject(name, why.reason, why.detail)

    def _or_default(self, caption: Any) -> Any:
        default = self._settings.captions.default
        return default if default is not None and filled(caption) is None else caption

    def _is_excluded(self, name: str, index: int, cells: Cells, exists: bool) -> bool:
        """Applies select.where. What it leaves out keeps its number, so that no filter changes another row's id."""
        if column := self.listing.columns.failed_by(cells):
            self.listing.excluded.append(Notice(sample_id(name, index), name, f"where {column}", ""))
            self.listing.has_excluded_files |= exists
        return bool(column)

    def add(self, manifest: str, records: Iterable[Record], folders: Sequence[str], fields: Fields) -> None:
        is_table = suffix_of(manifest) in (".csv", ".tsv")
        for record in (part for whole in records for part in with_parts_spread(whole, fields)):
            row, cells = fields.pick(record.keys, record.values), Cells(record.keys, record.values)
            try:
                path, attached = self._paths(record, row)
            except Rejected as why:
                detail, index = f"{record.where}: {why.detail}. Mend or remove it.", self._inputs.add(manifest)
                with suppress(Rejected):
                    if not record.fault and self._is_excluded(manifest, index, cells, exists=False):
                        continue
                self.listing.reject(manifest, why.reason, detail, index)
                continue
            located = [self._locate(each, folders) for each in filter(None, [path, *attached])]
            names = [name for name, _ in located]
            name, line = names[0] if names else manifest, f"{record.where} of {manifest}"
            for span, text, own in _inputs_of(record, row.get("caption"), fields, self.listing.columns.wanted):
                index = self._inputs.add(name)
                try:
                    if self._is_excluded(name, index, own, exists=not any(why for _, why in located)):
                        continue
                    _require_found(located)
                    if isinstance(span, Rejected):
                        raise span
                    caption, kept = _checked(self._or_default(text)), self.listing.columns.kept(own, is_table)
                    sample = span.onto(
                        Sample(sample_id(name, index), name, caption, kept=kept, folder_split=self.split)
                    )
                    if self._keys.details:
                        sample = self._with_details(sample, row, names, bool(path), line)
                    self.listing.add(sample, {each: self.files.stamp(each) for each in names})
                except Rejected as why:
                    self.listing.reject(name, why.reason, f"{why.detail} ({line})", index)

    def _paths(self, record: Record, row: dict[str, Any]) -> tuple[str | None, list[str]]:
        """Gives a record's own path, and those of its attachments."""
        key, path = self._keys.attachments or "", filled(row.get("path"))
        path = str(path) if type(path) is int else path  # an id, which names a file without its suffix
        if record.fault or (path is None and self._keys.needs_path):
            raise Rejected("bad_line", record.fault or "it has no path")
        if path is not None and not _is_path(path):
            raise Rejected("bad_line", "its file is not named by one path")
        attached = _as_list(filled(row.get(key)) or [])
        if not isinstance(attached, list) or len(attached) > MAX_ATTACHMENTS or not all(map(_is_path, attached)):
            raise Rejected("bad_line", f"{key} is not a list of up to {MAX_ATTACHMENTS} paths")
        return path, attached

    def _with_details(self, sample: Sample, row: dict[str, Any], names: list[str], has_path: bool, line: str) -> Sample:
        attached = names[has_path:]
        details = {key: filled(row.get(key)) for key in self._keys.details} | {"path": names[0] if has_path else None}
        if self._keys.attachments:
            details[self._keys.attachments] = attached
        text = json.dumps({key: value for key, value in details.items() if value is not None}, default=str)
        if len(text) > MAX_CAPTION_BYTES:
            raise Rejected("bad_line", f"Its other fields take over {MAX_CAPTION_BYTES:,} bytes. Shorten them.")
        attachments = [Attachment(name=name, sha256="", width=0, height=0) for name in attached]
        kind = sample.media_type if names else NO_FILE
        return replace(sample, details=text, attachments=attachments, line=line, media_type=kind)

    def _locate(self, path: str, folders: Sequence[str]) -> tuple[str, Rejected | None]:
        for folder in folders:
            name = self.files.name_for(path, folder)
            try:
                return self.files.find(name), None
            except Rejected as why:
                rejected = why
        return name, rejected


def _cells_in(text: str, name: str | None) -> Cells:
    try:
        content = from_json(text) if text else None
    except ValueError as error:
        raise Rejected("bad_line", f"{name} is not valid JSON: {error}.") from None
    return Cells(tuple(content), [*content.values()]) if isinstance(content, dict) else Cells((), ())


def _has_caption(record: Record, fields: Fields) -> bool:
    """A downloader's description is none, and nor is Whisper's transcript or the graph that ComfyUI calls a prompt."""
    if {"segments", "language"} <= set(record.keys):
        return False
    cells = dict(zip(record.keys, record.values, strict=True))
    parts = (part for cell in cells.values() if isinstance(cell, list) for part in cell if isinstance(part, dict))
    return any(
        fields.role_of(key) == "caption" and not isinstance(unprinted(cell), dict)
        for each in (cells, *parts)
        for key, cell in each.items()
    )


def _inputs_of(
    record: Record, cell: Any, fields: Fields, wants_cells: bool
) -> list[tuple[Span | Rejected, Any, Cells]]:
    """Pairs a record's windows with its captions. One window takes them all, and several take one entry each."""
    captions, whole = _captions_in(cell), Cells(record.keys, record.values)
    try:
        spans = fields.spans(record.keys, record.values)
        has_a_caption_each = wants_cells and len(captions) == len(spans) and isinstance(unprinted(cell), list)
        if len(spans) == 1:
            spans *= len(captions)
        elif not isinstance(unprinted(cell), list):
            captions *= len(spans)
        elif len(spans) != len(captions):
            raise Rejected("bad_line", f"It has {len(spans)} windows and {len(captions)} captions. Give one for each.")
    except Rejected as why:
        return [(why, caption, whole) for caption in captions]
    cells = whole.by_window(len(spans)) if has_a_caption_each else [whole] * len(spans)
    return [
        (span, text, own)
        for span, texts, own in zip(spans, captions, cells, strict=True)
        for text in (texts if isinstance(texts, list) and texts else [texts])
    ]


def _captions_in(cell: Any) -> list[Any]:
    """A text is a list of captions only if it is, as a whole, the print of a list of texts."""
    found = unprinted(cell)
    if isinstance(cell, str) and isinstance(found, list):
        items = (item for each in found for item in (each if isinstance(each, list) else [each]))
        found = found if all(isinstance(item, str) or filled(item) is None for item in items) else cell
    elif isinstance(cell, str):
        broken = Rejected("bad_caption", "Its caption starts as a list of texts, but is not a whole one. Mend it.")
        found = broken if is_broken_list(cell) else cell
    return found if isinstance(found, list) and found else [found]


def _as_list(given: Any) -> Any:
    """A table's cell holds one path, or a list."""
    return [given] if isinstance(given := unprinted(given), str) else given


def _is_path(given: Any) -> bool:
    return isinstance(given, str) and bool(given.strip())


def _require_found(located: Sequence[tuple[str, Rejected | None]]) -> None:
    """A rejection is listed under the first file's name, so any other is named in it."""
    for position, (name, why) in enumerate(located):
        if why:
            raise Rejected(why.reason, f"{name}: {why.detail}") if position else why


def _checked(caption: Any) -> str:
    if isinstance(caption, Rejected):
        raise caption
    if caption is None or caption == [] or caption != caption:  # pandas writes NaN for an empty cell
        raise Rejected("no_caption", "It has no caption. Add one.")
    if not isinstance(caption, str):
        raise Rejected("bad_caption", "Its caption is not text. Write a string, or a list of strings.")
    if re.search("[\ud800-\udfff]", caption):
        raise Rejected("bad_caption", "Its caption has half of a character, such as an emoji that was cut. Remove it.")
    if len(caption.encode()) > MAX_CAPTION_BYTES:
        raise Rejected("bad_caption", f"Its caption is over {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    return caption
