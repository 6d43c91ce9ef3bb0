"""What a checkpoint is, by content: each encoder's fingerprint and shapes, found without loading a weight."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from latentprep.columns import Dtype, Shape
from latentprep.errors import Missing, SettingsError
from latentprep.hashing import digest, file_sha256
from latentprep.recipes.spec import STAND_IN_MARK, Config, EncoderSpec, Recipe
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.index import Index, Stamped
from latentprep.store.local import LocalBackend

# What the loaders read. Notes, pickles and variants such as model.fp16.safetensors are left out.
_MODEL_FILE = re.compile(r"[\w-]+\.(json|safetensors|safetensors\.index\.json|txt|model|jinja)")


@dataclass(frozen=True, slots=True)
class _FileHash(Stamped):
    sha256: str


class Checkpoint(BaseModel, frozen=True):
    location: str  # an absolute path, or a hub id
    commit: str | None  # None for a folder
    files: dict[str, str]  # "vae/config.json" -> SHA-256
    stamps: dict[str, str]  # of a folder's files, when they were hashed
    configs: dict[str, Config]  # by encoder

    @property
    def stand_in(self) -> bool:
        return any(Path(name).name == STAND_IN_MARK for name in self.files)

    def files_of(self, spec: EncoderSpec) -> dict[str, str]:
        return {name: sha256 for name, sha256 in self.files.items() if name.partition("/")[0] in spec.folders}

    def fingerprint(self, spec: EncoderSpec, precision: Dtype) -> str:
        """Covers neither the checkpoint's location, nor the device, nor the other encoders."""
        return digest(FEATURE_FORMAT, spec.name, spec.revision, precision, self.files_of(spec))

    def shape(self, spec: EncoderSpec) -> Shape:
        try:
            return spec.shape(self.configs[spec.name])
        except KeyError as error:
            raise SettingsError(
                f"{self.location}/{_config_name(spec)} has no {error}. Is this the recipe's model?"
            ) from None

    def fetch(self, spec: EncoderSpec, weights: bool = True) -> Path:
        """A local folder that holds this encoder's files. Nothing else is downloaded."""
        if self.commit is None:
            return Path(self.location)
        from latentprep import hub

        names = [name for name in self.files_of(spec) if weights or not name.endswith(".safetensors")]
        return hub.download(self.location, self.commit, names)

    def changed(self, spec: EncoderSpec) -> bool:
        """Whether the encoder's files are no longer those that were fingerprinted. A hub commit cannot change."""
        if self.commit is not None:
            return False
        stamps, files = _stamps(Path(self.location), spec.folders), self.files_of(spec)
        return stamps.keys() != files.keys() or any(
            stamp != self.stamps[name] and file_sha256(Path(self.location, name)) != files[name]
            for name, stamp in stamps.items()
        )


def identify(location: str, recipe: Recipe, store: Backend) -> Checkpoint:
    folders = tuple(folder for spec in recipe.encoders for folder in spec.folders)
    commit, stamps = None, {}
    if Path(location).is_absolute():
        root = Path(location)
        if not root.is_dir():
            raise SettingsError(f"checkpoint: the folder {location} does not exist.")
        stamps = _stamps(root, folders)
        _require_parts(location, recipe, list(stamps))
        files = _hash_folder(root, stamps, store)
    else:
        from latentprep import hub

        commit, listed = hub.list_files(location)
        listed = {name: sha256 for name, sha256 in listed.items() if _is_model_file(name, folders)}
        _require_parts(location, recipe, list(listed))
        root = hub.download(location, commit, [name for name, sha256 in listed.items() if not sha256])
        files = {name: sha256 or file_sha256(root / name) for name, sha256 in listed.items()}
    configs = {spec.name: _read_config(root / _config_name(spec)) for spec in recipe.encoders}
    return Checkpoint(location=location, commit=commit, files=files, stamps=stamps, configs=configs)


def _config_name(spec: EncoderSpec) -> str:
    return f"{spec.folders[0]}/config.json"


def _read_config(path: Path) -> Config:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise SettingsError(f"{path} is not valid JSON: {error}.") from None


def _is_model_file(name: str, folders: tuple[str, ...]) -> bool:
    folder, _, file = name.partition("/")
    return folder in folders and _MODEL_FILE.fullmatch(file) is not None


def _stamps(root: Path, folders: tuple[str, ...]) -> dict[str, str]:
    entries = (entry for folder in folders for entry in LocalBackend(root).list(f"{folder}/"))
    return {entry.key: entry.stamp for entry in entries if _is_model_file(entry.key, folders)}


def _hash_folder(root: Path, stamps: dict[str, str], store: Backend) -> dict[str, str]:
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


def _require_parts(location: str, recipe: Recipe, names: list[str]) -> None:
    for spec in recipe.encoders:
        patterns = [_config_name(spec), f"{spec.folders[0]}/*.safetensors", *(f"{f}/*" for f in spec.folders[1:])]
        for pattern in patterns:
            if not any(Path(name).match(pattern) for name in names):
                raise SettingsError(
                    f"checkpoint: {location} has no {pattern}. "
                    f"{recipe.name} needs diffusers' layout with safetensors weights, as in {recipe.checkpoint}."
                )
