"""Folders, manifests and existing parquet -> samples."""

from pathlib import Path

from latentprep.errors import SettingsError
from latentprep.sources.folder import is_clip, is_hidden, read_folder
from latentprep.sources.listing import Listing
from latentprep.sources.manifest import read_manifest
from latentprep.store.backend import Backend, Entry
from latentprep.store.locations import Opener

_MANIFEST_SUFFIX = ".jsonl"


def root_of(source: str) -> str:
    """The folder that file names are relative to."""
    return source.rpartition("/")[0] if source.lower().endswith(_MANIFEST_SUFFIX) else source


class Source:
    """One listing of a source."""

    def __init__(self, location: str, store: Backend, opener: Opener) -> None:
        self._location, self._store, self._root = location, store, opener(root_of(location))
        self._is_manifest = root_of(location) != location
        # An output inside the source is no part of it.
        entries = (entry for entry in self._root.list() if not self._root.url_of(entry.key).startswith(f"{store.url}/"))
        self.files: dict[str, Entry] = {entry.key: entry for entry in entries}

    def has_clips(self) -> bool:
        return any(map(is_clip, self.files))

    def parquet_stamps(self) -> dict[str, str]:
        """The files to import."""
        if self._is_manifest:
            return {}
        if self._location.endswith(".parquet") and not self.files:
            raise SettingsError(f"source: {self._location} is no folder. Give the folder that holds the parquet files.")
        if "versions/000001.json" in self.files:  # its shards are those of every version, mixed
            raise SettingsError(
                f"source: {self._location} is another dataset's output. "
                "To import a version of it, `latentprep pull` that into a folder and give the folder."
            )
        names = sorted(name for name in self.files if name.endswith(".parquet") and not is_hidden(name))
        return {name: self.files[name].stamp for name in names}

    def pair_with_captions(self) -> Listing:
        if self._is_manifest:
            return read_manifest(self._root, self._location.rpartition("/")[2], self.files)
        if not self._location.startswith("s3://") and not Path(self._location).is_dir():
            found = "is a file" if Path(self._location).exists() else "does not exist"
            advice = f"Give a folder of clips or of FastVideo parquet, or a {_MANIFEST_SUFFIX} manifest."
            raise SettingsError(f"source: {self._location} {found}. {advice}")
        return read_folder(self._root, self.files, self._store)
