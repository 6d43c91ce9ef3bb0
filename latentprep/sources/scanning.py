"""Lists a source once, finds out what kind it is, and pairs its files with their captions."""

from pathlib import Path

from latentprep.config.dataset_file import DatasetFile
from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.discovery import find_manifest, is_manifest_name, is_well_known, read_manifest
from latentprep.sources.files import SourceFiles
from latentprep.sources.folder import read_folder
from latentprep.sources.listing import Listing, Notices
from latentprep.store.backend import Backend
from latentprep.store.index import Stamped
from latentprep.store.locations import Opener
from latentprep.store.scratch import Spool


class Scanner:
    def __init__(self, dataset: DatasetFile, keys: ManifestKeys, store: Backend, opener: Opener) -> None:
        self._location, self._settings, self._keys, self._store = dataset.source, dataset.manifest, keys, store
        folder, _, name = dataset.source.rpartition("/")
        # Spark calls its folders x.parquet.
        is_file = is_manifest_name(name) and folder != "s3:/" and opener(folder or "/").stat(name) is not None
        self._manifest = name if is_file else None
        self.files = SourceFiles(folder if is_file else dataset.source, dataset.manifest.allow, store.url, opener)

    def has_clips(self) -> bool:
        """Whether the source holds videos or stills. A few pictures among parquet files only illustrate them."""
        listed = self.files.listed
        return bool(listed.count("video")) or listed.count("image") > len(self._parquet())

    def _parquet(self) -> Spool[Stamped]:
        return Spool(Stamped, (Stamped(*file) for file in self.files.listed.parquet() if not is_well_known(file[0])))

    def parquet_files(self) -> Spool[Stamped]:
        """Gives the parquet files to import."""
        if self._manifest:
            return Spool(Stamped)
        if "versions/000001.json" in self.files.listed:  # its shards are those of every version, mixed
            raise SettingsError(
                f"source: {self._location} is another dataset's output. "
                "To import a version of it, `latentprep pull` that into a folder and give the folder."
            )
        return self._parquet()

    def pair_with_captions(self) -> Listing:
        if self._manifest:
            return read_manifest(self.files, self._manifest, self._settings, self._keys)
        if self.files.listed.is_empty():
            self._require_a_folder()
        notices = Notices()
        found = None if self._settings.ignore else find_manifest(self.files, self._settings, self._keys, notices)
        listing = found or read_folder(self.files, self._settings, self._keys, self._store)
        listing.warnings += notices.warnings
        return listing

    def _require_a_folder(self) -> None:
        location = self._location
        if is_manifest_name(location) if location.startswith("s3://") else not Path(location).is_dir():
            found = "is a file, but no manifest" if Path(location).exists() else "does not exist"
            advice = "Give a folder, or a manifest: CSV, TSV, JSON, JSON Lines, parquet, merge.txt or videos.txt."
            raise SettingsError(f"source: {location} {found}. {advice}")
