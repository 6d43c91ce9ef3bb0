"""A manifest's records -> inputs."""

import ast
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from latentprep.config.dataset_file import ColumnNames
from latentprep.schema.errors import Rejected, SettingsError
from latentprep.schema.samples import NO_FILE, Attachment, ManifestKeys, Sample, sample_id
from latentprep.sources.fields import Fields, span_of
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing
from latentprep.sources.records import Record, read_records
from latentprep.store.scratch import Counts

MAX_ATTACHMENTS = 16


class ManifestReader:
    """Adds one or more manifests to `listing`."""

    def __init__(self, files: SourceFiles, columns: ColumnNames, keys: ManifestKeys) -> None:
        self.files, self._columns, self._keys, self.listing = files, columns, keys, Listing()
        self._inputs = Counts()  # by file

    def read(self, manifest: str, folders: Sequence[str]) -> None:
        """A path starts at the first of `folders` that holds it."""
        fields = Fields(self._columns, self._keys)
        with self.about(manifest):
            self.add(manifest, read_records(self.files, manifest, fields.is_wanted), folders, fields)
            fields.require_all()
        if self._keys.details:  # they are optional, so a misspelt one would quietly give another sample
            for detail in islice(fields.unread(), 20):
                self.listing.warn(manifest, "unread_key", detail)

    @contextmanager
    def about(self, manifest: str) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            raise type(error)(f"{self.files.url_of(manifest)}: {error}") from None

    def add(self, manifest: str, records: Iterable[Record], folders: Sequence[str], fields: Fields) -> None:
        for record in records:
            row = fields.pick(record.keys, record.values)
            try:
                path, attached = self._paths(record, row)
            except Rejected as why:
                detail = f"{record.where}: {why.detail}. Mend or remove it."
                self.listing.reject(manifest, why.reason, detail, self._inputs.add(manifest))
                continue
            located = [self._locate(each, folders) for each in filter(None, [path, *attached])]
            names = [name for name, _ in located]
            name, caption, line = names[0] if names else manifest, row.get("caption"), f"{record.where} of {manifest}"
            for text in caption if isinstance(caption, list) and caption else [caption]:
                index = self._inputs.add(name)
                try:
                    _require_found(located)
                    start, end = span_of(row.get("start"), row.get("end"))
                    sample = Sample(sample_id(name, index, start), name, _checked(text), start, end)
                    if self._keys.details:
                        sample = self._with_details(sample, row, names, bool(path), line)
                    self.listing.add(sample, {each: self.files.stamp(each) for each in names})
                except Rejected as why:
                    self.listing.reject(name, why.reason, f"{why.detail} ({line})", index)

    def _paths(self, record: Record, row: dict[str, Any]) -> tuple[str | None, list[str]]:
        """Gives a record's own path, and those of its attachments."""
        key, path = self._keys.attachments or "", _filled(row.get("path"))
        if record.fault or (path is None and self._keys.needs_path):
            raise Rejected("bad_line", record.fault or "it has no path")
        if path is not None and not _is_path(path):
            raise Rejected("bad_line", "its file is not named by one path")
        attached = _as_list(_filled(row.get(key)) or [])
        if not isinstance(attached, list) or len(attached) > MAX_ATTACHMENTS or not all(map(_is_path, attached)):
            raise Rejected("bad_line", f"{key} is not a list of up to {MAX_ATTACHMENTS} paths")
        return path, attached

    def _with_details(self, sample: Sample, row: dict[str, Any], names: list[str], has_path: bool, line: str) -> Sample:
        attached = names[has_path:]
        details = {key: _filled(row.get(key)) for key in self._keys.details} | {"path": names[0] if has_path else None}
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


def _filled(given: Any) -> Any:
    """Gives None for an empty cell, in any of the ways that one is written. pandas writes NaN."""
    return None if given == [] or given != given or (isinstance(given, str) and not given.strip()) else given


def _as_list(given: Any) -> Any:
    """A table's cell holds one path, or a list as JSON or pandas writes it."""
    if isinstance(given, str) and given.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(given)
    return [given] if isinstance(given, str) else given


def _is_path(given: Any) -> bool:
    return isinstance(given, str) and bool(given.strip())


def _require_found(located: Sequence[tuple[str, Rejected | None]]) -> None:
    """A rejection is listed under the first file's name, so any other is named in it."""
    for position, (name, why) in enumerate(located):
        if why:
            raise Rejected(why.reason, f"{name}: {why.detail}") if position else why


def _checked(caption: Any) -> str:
    if caption is None or caption == [] or caption != caption:  # pandas writes NaN for an empty cell
        raise Rejected("no_caption", "It has no caption. Add one.")
    if not isinstance(caption, str):
        raise Rejected("bad_caption", "Its caption is not text. Write a string, or a list of strings.")
    if len(caption.encode()) > MAX_CAPTION_BYTES:
        raise Rejected("bad_caption", f"Its caption is over {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    return caption
