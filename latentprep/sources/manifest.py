"""A manifest's records -> inputs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from latentprep.dataset_file import ColumnNames
from latentprep.errors import Rejected, SettingsError
from latentprep.sources.fields import Fields, span_of
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing
from latentprep.sources.records import Record, read_records


class ManifestReader:
    """Adds one or more manifests to `listing`."""

    def __init__(self, files: SourceFiles, columns: ColumnNames) -> None:
        self.files, self._columns, self.listing = files, columns, Listing()
        self._inputs: Counter[str] = Counter()  # by file

    def read(self, manifest: str, folders: Sequence[str]) -> None:
        """A path starts at the first of `folders` that holds it."""
        fields = Fields(self._columns)
        with self.about(manifest):
            self.add(manifest, read_records(self.files, manifest, fields.is_wanted), folders, fields)
            fields.require_all()

    @contextmanager
    def about(self, manifest: str) -> Iterator[None]:
        try:
            yield
        except SettingsError as error:
            raise type(error)(f"{self.files.url_of(manifest)}: {error}") from None

    def add(self, manifest: str, records: Iterable[Record], folders: Sequence[str], fields: Fields) -> None:
        for record in records:
            row = fields.pick(record.keys, record.values)
            path, caption = row.get("path"), row.get("caption")
            if not isinstance(path, str) or not path.strip():
                detail = f"{record.where}: {record.fault or 'it has no path'}. Mend or remove it."
                self.listing.reject(manifest, "bad_line", detail, self._next_index(manifest))
                continue
            name, rejected = self._locate(path, folders)
            for text in caption if isinstance(caption, list) and caption else [caption]:
                index = self._next_index(name)
                try:
                    if rejected:
                        raise rejected
                    span = span_of(row.get("start"), row.get("end"))
                    self.listing.add(name, self.files.entries[name].stamp, _checked(text), index, span)
                except Rejected as why:
                    self.listing.reject(name, why.reason, f"{why.detail} ({record.where} of {manifest})", index)

    def _locate(self, path: str, folders: Sequence[str]) -> tuple[str, Rejected | None]:
        for folder in folders:
            name = self.files.name_for(path, folder)
            try:
                return self.files.find(name), None
            except Rejected as why:
                rejected = why
        return name, rejected

    def _next_index(self, name: str) -> int:
        self._inputs[name] += 1
        return self._inputs[name] - 1


def _checked(caption: Any) -> str:
    if caption is None or caption == [] or caption != caption:  # pandas writes NaN for an empty cell
        raise Rejected("no_caption", "It has no caption. Add one.")
    if not isinstance(caption, str):
        raise Rejected("bad_caption", "Its caption is not text. Write a string, or a list of strings.")
    if len(caption.encode()) > MAX_CAPTION_BYTES:
        raise Rejected("bad_caption", f"Its caption is over {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    return caption
