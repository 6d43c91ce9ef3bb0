"""Finds a recipe's files in a checkpoint, in a folder or on the hub, and hashes them without loading a weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latentprep.encoders.checkpoint import Checkpoint, stamps_of
from latentprep.encoders.files import Fetch, Lacks, Part
from latentprep.recipes.recipe import Recipe
from latentprep.schema.errors import Missing, SettingsError
from latentprep.schema.hashing import file_sha256
from latentprep.store.backend import THREADS, Backend
from latentprep.store.index import Index, Stamped
from latentprep.store.local import LocalBackend
from latentprep.store.parallel import ahead


@dataclass(frozen=True, slots=True)
class _FileHash(Stamped):
    sha256: str


def identify(location: str, recipe: Recipe, store: Backend) -> Checkpoint:
    """A local file is hashed again only if its stamp has changed since `store` remembered its hash."""
    if not Path(location).is_absolute():
        return _on_the_hub(location, recipe)
    root = Path(location)
    if not root.is_dir():
        raise SettingsError(f"checkpoint: the folder {location} does not exist.")
    stamps = stamps_of(root, recipe.encoders)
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


def _hash(root: Path, stamps: dict[str, str], store: Backend) -> dict[str, str]:
    index = Index(store, "checkpoint", _FileHash)

    def read(name: str) -> _FileHash:
        try:
            with LocalBackend(root).local_file(name) as path:
                return _FileHash(name, stamps[name], file_sha256(path))
        except Missing as error:
            raise SettingsError(f"checkpoint: {error}") from error

    hashes = {name: known for name, stamp in stamps.items() if (known := index.get(name, stamp))}
    if unknown := [name for name in stamps if name not in hashes]:
        hashes.update(zip(unknown, ahead(read, unknown, THREADS), strict=True))
        index.write(hashes.values())
    return {name: hashes[name].sha256 for name in stamps}
