"""What a checkpoint is, by content: each encoder's files and fingerprint, found without loading a weight."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from latentprep.encoders.files import STAND_IN_MARK, Fetch, Lacks, Part
from latentprep.recipes.recipe import EncoderSpec, Recipe
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import Missing, SettingsError
from latentprep.schema.hashing import digest, file_sha256
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.index import Index, Stamped
from latentprep.store.local import LocalBackend


@dataclass(frozen=True, slots=True)
class _FileHash(Stamped):
    sha256: str


class Checkpoint(BaseModel, frozen=True):
    location: str  # an absolute path, or a hub id
    commit: str | None  # None for a folder
    parts: dict[str, Part]  # by encoder
    hashes: dict[str, str]  # "vae/model.safetensors" -> SHA-256
    stamps: dict[str, str]  # of a folder's files, when they were hashed
    sizes: dict[str, int] = {}  # of the hashed files

    @property
    def stand_in(self) -> bool:
        return any(Path(name).name == STAND_IN_MARK for name in self.hashes)

    def files_of(self, spec: EncoderSpec) -> tuple[str, ...]:
        return self.parts[spec.name].config_files + self.parts[spec.name].hashed

    def bytes_of(self, spec: EncoderSpec) -> int:
        return sum(self.sizes.get(name, 0) for name in self.files_of(spec))

    def fingerprint(self, spec: EncoderSpec, precision: Dtype | None) -> str:
        """Covers neither the checkpoint's location, nor the device, nor the other encoders."""
        part = self.parts[spec.name]
        hashes = {name: self.hashes[name] for name in part.hashed}
        return digest(FEATURE_FORMAT, spec.name, spec.revision, precision, hashes, part.config)

    def fetch(self, spec: EncoderSpec, weights: bool = True) -> Path:
        """A local folder that holds this encoder's files. Nothing else is downloaded."""
        if self.commit is None:
            return Path(self.location)
        from latentprep.encoders import hub

        names = [name for name in self.files_of(spec) if weights or not name.endswith(".safetensors")]
        return hub.download(self.location, self.commit, names)

    def changed(self, spec: EncoderSpec) -> bool:
        """Whether the encoder's files are no longer those that were fingerprinted. A hub commit cannot change."""
        if self.commit is not None:
            return False
        root, part = Path(self.location), self.parts[spec.name]
        stamps = _stamps(root, [spec])
        try:
            if spec.files.select(list(stamps), root.joinpath) != part:
                return True
        except (SettingsError, OSError):
            return True
        return any(stamps[n] != self.stamps[n] and file_sha256(root / n) != self.hashes[n] for n in part.hashed)


def identify(location: str, recipe: Recipe, store: Backend) -> Checkpoint:
    if not Path(location).is_absolute():
        return _on_the_hub(location, recipe)
    root = Path(location)
    if not root.is_dir():
        raise SettingsError(f"checkpoint: the folder {location} does not exist.")
    stamps = _stamps(root, recipe.encoders)
    parts = _select(location, recipe, list(stamps), root.joinpath)
    stamps = {name: stamps[name] for part in parts.values() for name in part.hashed}
    hashes = _hash(root, stamps, store)
    sizes = {name: (root / name).stat().st_size for name in hashes}
    return Checkpoint(location=location, commit=None, parts=parts, hashes=hashes, stamps=stamps, sizes=sizes)


def _on_the_hub(repo: str, recipe: Recipe) -> Checkpoint:
    from latentprep.encoders import hub

    commit, listed = hub.list_files(repo)

    def fetch(name: str) -> Path:
        return hub.download(repo, commit, [name]) / name

    parts = _select(repo, recipe, list(listed), fetch)
    sizes = {name: listed[name].size for part in parts.values() for name in part.hashed}
    hashes = {name: listed[name].sha256 or file_sha256(fetch(name)) for name in sizes}
    return Checkpoint(location=repo, commit=commit, parts=parts, hashes=hashes, stamps={}, sizes=sizes)


def _select(location: str, recipe: Recipe, names: Sequence[str], fetch: Fetch) -> dict[str, Part]:
    try:
        return {spec.name: spec.files.select(names, fetch) for spec in recipe.encoders}
    except Lacks as lacking:
        raise SettingsError(
            f"checkpoint: {location} has no {lacking}. "
            f"{recipe.name} needs the layout of {recipe.checkpoint}, with safetensors weights."
        ) from None
    except OSError as error:
        raise SettingsError(f"checkpoint: {error.filename}: {error.strerror}.") from error


def _stamps(root: Path, encoders: Iterable[EncoderSpec]) -> dict[str, str]:
    folders = {f"{folder}/" if folder else "" for spec in encoders for folder in spec.files.folders}
    return {entry.key: entry.stamp for folder in sorted(folders) for entry in LocalBackend(root).list(folder)}


def _hash(root: Path, stamps: dict[str, str], store: Backend) -> dict[str, str]:
    index = Index(store, "checkpoint", _FileHash)

    def find(name: str) -> _FileHash:
        if known := index.get(name, stamps[name]):
            return known
        try:
            with LocalBackend(root).local_file(name) as path:
                return _FileHash(name, stamps[name], file_sha256(path))
        except Missing as error:
            raise SettingsError(f"checkpoint: {error}") from error

    with ThreadPoolExecutor(THREADS) as pool:
        hashes = list(pool.map(find, stamps))
    index.replace(hashes)
    return {found.file_name: found.sha256 for found in hashes}
