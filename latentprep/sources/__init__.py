"""Folders and manifests -> samples."""

from pathlib import Path

from latentprep.errors import SettingsError
from latentprep.sources.folder import read_folder
from latentprep.sources.listing import Listing
from latentprep.sources.manifest import read_manifest
from latentprep.store.backend import Backend, Entry
from latentprep.store.locations import Opener

_MANIFEST_SUFFIX = ".jsonl"


def root_of(source: str) -> str:
    """The folder that file names are relative to."""
    return source.rpartition("/")[0] if source.lower().endswith(_MANIFEST_SUFFIX) else source


def read_source(source: str, store: Backend, opener: Opener) -> Listing:
    root = opener(root_of(source))
    is_manifest = root_of(source) != source
    if not is_manifest and not source.startswith("s3://") and not Path(source).is_dir():
        found = "is a file" if Path(source).exists() else "does not exist"
        raise SettingsError(f"source: {source} {found}. Give a folder of clips, or a {_MANIFEST_SUFFIX} manifest.")
    # An output inside the source is no part of it.
    files: dict[str, Entry] = {e.key: e for e in root.list() if not root.url_of(e.key).startswith(f"{store.url}/")}
    if is_manifest:
        return read_manifest(root, source.rpartition("/")[2], files)
    return read_folder(root, files, store)
