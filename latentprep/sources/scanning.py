"""Lists a source once, finds out what kind it is, and pairs its files with their captions."""

from pathlib import Path

from latentprep.config.dataset_file import DatasetFile
from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.discovery import find_manifest, is_manifest_name, is_well_known, read_manifest
from latentprep.sources.files import SourceFiles
from latentprep.sources.folder import read_folder
from latentprep.sources.listing import Listing
from latentprep.sources.names import is_hidden, is_image, is_video
from latentprep.store.backend import Backend
from latentprep.store.locations import Opener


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
        names = self.files.inside
        return any(map(is_video, names)) or sum(map(is_image, names)) > len(self._parquet())

    def _parquet(self) -> list[str]:
        names = (name for name in self.files.inside if name.endswith(".parquet"))
        return sorted(name for name in names if not is_hidden(name) and not is_well_known(name))

    def parquet_stamps(self) -> dict[str, str]:
        """Gives the stamps of the parquet files to import, by name."""
        if self._manifest:
            return {}
        if "versions/000001.json" in self.files.inside:  # its shards are those of every version, mixed
            raise SettingsError(
                f"source: {self._location} is another dataset's output. "
                "To import a version of it, `latentprep pull` that into a folder and give the folder."
            )
        return {name: self.files.inside[name].stamp for name in self._parquet()}

    def pair_with_captions(self) -> Listing:
        if self._manifest:
            return read_manifest(self.files, self._manifest, self._settings, self._keys)
        if not self.files.inside:
            self._require_a_folder()
        notices = Listing()
        found = None if self._settings.ignore else find_manifest(self.files, self._settings, self._keys, notices)
        listing = found or read_folder(self.files.root, self.files.inside, self._store)
        listing.warnings += notices.warnings
        return listing

    def _require_a_folder(self) -> None:
        location = self._location
        if is_manifest_name(location) if location.startswith("s3://") else not Path(location).is_dir():
            found = "is a file, but no manifest" if Path(location).exists() else "does not exist"
            advice = "Give a folder, or a manifest: CSV, TSV, JSON, JSON Lines, parquet, merge.txt or videos.txt."
            raise SettingsError(f"source: {location} {found}. {advice}")
