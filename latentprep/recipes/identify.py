"""Finds a recipe's files in a checkpoint, and hashes them without loading a weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from latentprep.encoders.checkpoint import Checkpoint
from latentprep.encoders.files import SINGLE_FILE, Lacks, Part
from latentprep.encoders.headers import read_values
from latentprep.encoders.spec import EncoderSpec
from latentprep.recipes.places import Listed, list_checkpoint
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


def identify(base: str, recipe: Recipe, store: Backend, others: Mapping[str, str] | None = None) -> Checkpoint:
    """`others` has the places of the encoders that are not the base's.

    A local file is hashed again only if its stamp has changed since `store` remembered its hash.
    """
    try:
        of_the_base, elsewhere = list_checkpoint(recipe, base, others or {})
        listed = of_the_base | elsewhere
        parts = {spec.name: _select(base, recipe, spec, listed) for spec in recipe.encoders}
        # Before the hashing, so that a wrong file is refused at once.
        in_fp8 = [_examine(recipe.encoder(name), parts[name], listed) for name in others or ()]
        files = {name: listed[name] for part in parts.values() for name in part.hashed}
        return Checkpoint(
            location=base,
            commit=next((file.origin.commit for file in of_the_base.values()), None),
            parts=parts,
            hashes=_hash(files, store),
            stamps={name: file.stamp for name, file in files.items() if file.stamp},
            sizes={name: file.size or file.origin.fetch().stat().st_size for name, file in files.items()},
            elsewhere={name: file.origin for name, file in elsewhere.items()},
            buffers={spec.name: _buffers(spec, parts[spec.name], listed) for spec in recipe.encoders if spec.buffers},
            in_fp8=tuple(filter(None, in_fp8)),
        )
    except Missing as error:
        raise SettingsError(f"checkpoint: {error}") from error
    except OSError as error:
        raise SettingsError(f"checkpoint: {error.filename}: {error.strerror}.") from error


def _select(base: str, recipe: Recipe, spec: EncoderSpec, listed: Mapping[str, Listed]) -> Part:
    try:
        return spec.files.select(list(listed), lambda name: listed[name].origin.fetch())
    except Lacks as lacking:
        folder = str(lacking).rpartition("/")[0]
        beside = (file.origin.location for name, file in listed.items() if name.startswith(f"{folder}/"))
        raise SettingsError(
            f"checkpoint: {next(beside, base)} has no {lacking}. "
            f"{recipe.name} needs the layout of {recipe.checkpoint}, with safetensors weights."
        ) from None


def _examine(spec: EncoderSpec, part: Part, listed: Mapping[str, Listed]) -> str | None:
    """Holds an encoder's single file, if it has one, to its config. Gives the file's name if it is in fp8."""
    if (name := f"{spec.files.folders[0]}/{SINGLE_FILE}") not in part.hashed:
        return None
    from latentprep.encoders.single_files.loading import examine

    assert spec.single_file, "a file is listed only for an encoder that can read one"
    try:
        is_fp8 = examine(listed[name].origin.fetch(), spec.single_file, listed[part.config_files[0]].origin.fetch())
    except SettingsError as error:
        raise SettingsError(f"checkpoint.{spec.name}: {error}") from None
    return name if is_fp8 else None


def _buffers(spec: EncoderSpec, part: Part, listed: Mapping[str, Listed]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for origin in (listed[name].origin for name in part.hashed if name.endswith(".safetensors")):
        try:
            found.update(read_values(origin.read, spec.buffers))
        except ValueError as error:
            raise SettingsError(f"checkpoint: {origin} cannot be read: {error}. Download it again.") from None
    if missing := [name for name in spec.buffers if name not in found]:
        where = listed[part.config_files[0]].origin.location
        raise SettingsError(f"checkpoint: {spec.name} in {where} has no weight {missing[0]}. Is it the recipe's model?")
    return found


def _hash(files: Mapping[str, Listed], store: Backend) -> dict[str, str]:
    index = Index(store, "checkpoint", _FileHash)
    # The base's files are remembered by their names, so that moving its folder costs nothing, and others by path.
    keys = {name: name if file.origin.name == name else str(file.origin) for name, file in files.items()}
    stamps = {name: file.stamp for name, file in files.items() if file.stamp}

    def read(name: str) -> _FileHash:
        origin = files[name].origin
        with LocalBackend(Path(origin.location)).local_file(origin.name) as path:
            return _FileHash(keys[name], stamps[name], file_sha256(path))

    local = {name: known for name, stamp in stamps.items() if (known := index.get(keys[name], stamp))}
    if unknown := [name for name in stamps if name not in local]:
        local.update(zip(unknown, ahead(read, unknown, THREADS), strict=True))
        index.write(local.values())
    return {
        name: local[name].sha256 if name in local else file.sha256 or file_sha256(file.origin.fetch())
        for name, file in files.items()
    }
