"""Lists a source once, finds out what kind it is, and pairs its files with their captions."""

from contextlib import suppress
from pathlib import Path

from latentprep.config.reading import Reading
from latentprep.schema.errors import DataError, Missing, SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources.archives import Archives
from latentprep.sources.discovery import find_manifest, is_manifest_name, is_well_known, only_manifest, read_manifest
from latentprep.sources.files import SourceFiles
from latentprep.sources.folder import read_folder
from latentprep.sources.listing import Listing, Notices
from latentprep.sources.names import stem_of, suffix_of
from latentprep.store.backend import Backend
from latentprep.store.index import Stamped
from latentprep.store.locations import Opener
from latentprep.store.ranges import Footer
from latentprep.store.scratch import Spool


class Scanner:
    def __init__(self, settings: Reading, keys: ManifestKeys, store: Backend, opener: Opener, name: str = "") -> None:
        """`name` is the source's, if the dataset has several."""
        self._location, self._settings, self._keys, self._store, self._name = (
            settings.source,
            settings,
            keys,
            store,
            name,
        )
        folder, _, base = settings.source.rpartition("/")
        may_be_file = (is_manifest_name(base) or suffix_of(base) == ".tar") and folder != "s3:/"
        # Spark calls its folders x.parquet.
        is_file = may_be_file and opener(folder or "/").stat(base) is not None
        is_shard, root = is_file and suffix_of(base) == ".tar", settings.manifest.root
        manifest = settings.source if is_file and not is_shard else None
        if root and not manifest:
            self._require_a_folder()
            manifest = only_manifest(SourceFiles(settings.source, (), store.url, opener))
        self.files = SourceFiles(
            root or (folder if is_file else settings.source),
            settings.manifest.allow,
            store.url,
            opener,
            Archives(store),
            only=base if is_shard else None,
            manifest=manifest if root else None,
        )
        self._manifest = manifest and manifest.removeprefix(self.files.root.url_of(""))

    def has_clips(self) -> bool:
        """Whether the source holds videos or stills. A few pictures among parquet files only illustrate them."""
        listed = self.files.listed
        return bool(listed.count("video")) or listed.count("image") > len(self._parquet())

    def _parquet(self) -> Spool[Stamped]:
        """video2dataset and img2dataset write a table beside each tar shard, which holds no tensors."""
        shards = {stem_of(shard.key) for shard in self.files.listed.shards()}
        files = Spool(Stamped, (Stamped(*file) for file in self.files.listed.parquet() if not is_well_known(file[0])))
        beside = next((file.file_name for file in files if stem_of(file.file_name) in shards), None) if shards else None
        if beside is None or self._has_latents(beside):
            return files
        return Spool(Stamped, (file for file in files if stem_of(file.file_name) not in shards))

    def _has_latents(self, name: str) -> bool:
        with suppress(DataError, Missing):
            return "vae_latent_bytes" in Footer.fetch(self.files.root, name, self.files.size(name)).parse().schema.names
        return False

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
        """Tar files are opened only if nothing outside them is a sample, so that a backup among clips stays shut."""
        listed = self.files.listed
        has_shards = any(listed.shards())
        if not has_shards or any(listed.media()) or self._settings.manifest.allow:
            listing = self._pair()
            if not has_shards or listing.samples or listing.has_excluded_files:
                return listing
        faults = self.files.open_shards()
        listing = self._pair()
        for name, fault in faults.items():
            listing.reject(name, "unreadable", fault)
        return listing

    def _pair(self) -> Listing:
        settings = self._settings
        if settings.manifest.root and self.files.listed.is_empty():
            raise SettingsError(f"manifest.root: {settings.manifest.root} does not exist, or is empty.")
        if self._manifest:
            return read_manifest(self.files, self._manifest, settings, self._keys)
        if self.files.listed.is_empty():
            self._require_a_folder()
        notices = Notices()
        found = None if settings.manifest.ignore else find_manifest(self.files, settings, self._keys, notices)
        listing = found or read_folder(self.files, settings, self._keys, self._store, self._name)
        listing.warnings += notices.warnings
        return listing

    def _require_a_folder(self) -> None:
        location = self._location
        if is_manifest_name(location) if location.startswith("s3://") else not Path(location).is_dir():
            found = "is a file, but no manifest" if Path(location).exists() else "does not exist"
            advice = "Give a folder, or a manifest: CSV, TSV, JSON, JSON Lines, parquet, merge.txt or videos.txt."
            if ".tar" in location or location.endswith(".tgz"):
                advice = "Give one plain .tar file, or the folder that holds the shards."
            raise SettingsError(f"source: {location} {found}. {advice}")
