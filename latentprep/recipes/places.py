"""Lists a checkpoint's files under their names in the recipe's layout.

They come from the base, except where the dataset file names another place for an encoder. That place is a single file
of weights, or a folder or hub id. The last two hold either one model, or a whole pipeline in the recipe's layout.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from latentprep.encoders.checkpoint import Origin, stamps_of
from latentprep.encoders.files import SINGLE_FILE, STAND_IN_MARK
from latentprep.encoders.spec import EncoderSpec
from latentprep.recipes.recipe import Recipe
from latentprep.schema.errors import SettingsError

_WEIGHTS = r".*\.safetensors(\.index\.json)?"
# One model's folder has everything side by side. These say which of a pipeline's subfolders each file would be in.
_OF_THE_MODEL = rf"(generation_)?config\.json|{_WEIGHTS}|{STAND_IN_MARK}"
_OF_A_HELPER = {
    r"tokenizer(_\d)?": r"(tokenizer|vocab|merges|spiece|special_tokens_map|added_tokens|chat_template)[\w.]*",
    r"image_processor|feature_extractor": r"preprocessor_config\.json",
}


class Listed(NamedTuple):
    origin: Origin
    stamp: str | None = None  # of a local file
    size: int | None = None  # of a file on the hub
    sha256: str | None = None  # the hub knows it only for large files


def list_checkpoint(
    recipe: Recipe, base: str, others: Mapping[str, str]
) -> tuple[dict[str, Listed], dict[str, Listed]]:
    """Gives the files that are taken from the base, and those that are not. A base that is not needed is not opened."""
    elsewhere: dict[str, Listed] = {}
    for name, location in others.items():
        elsewhere |= _of_one_encoder(recipe.encoder(name), location)
    single = {_folder_of(name) for name in elsewhere if name.endswith(f"/{SINGLE_FILE}")}
    whole = set(map(_folder_of, elsewhere)) - single
    if not (folders := {folder for spec in recipe.encoders for folder in spec.files.folders} - whole):
        return {}, elsewhere

    def is_replaced(name: str) -> bool:
        return _folder_of(name) in whole or (_folder_of(name) in single and bool(re.fullmatch(_WEIGHTS, name)))

    if Path(base).is_absolute() and Path(base).is_file():
        example = f"{{{recipe.encoders[0].name}: {base}}}"
        raise SettingsError(f"checkpoint: {base} is a file. Name the encoder that it is for, as in {example}.")
    listed = _in_folder(base, folders) if Path(base).is_absolute() else _on_the_hub(base)
    return {name: file for name, file in listed.items() if not is_replaced(name)}, elsewhere


def _of_one_encoder(spec: EncoderSpec, location: str) -> dict[str, Listed]:
    path, folders = Path(location), spec.files.folders
    if not path.is_absolute():
        listed = _on_the_hub(location)
    elif path.is_dir():
        listed = _in_folder(location, folders) | {file.name: _local(file) for file in path.iterdir() if file.is_file()}
    elif not path.is_file():
        raise SettingsError(f"checkpoint.{spec.name}: {location} does not exist.")
    elif spec.single_file is None:
        raise SettingsError(f"checkpoint.{spec.name}: this encoder cannot be read from a single file. Name a folder.")
    else:
        return {f"{folders[0]}/{SINGLE_FILE}": _local(path)}
    if f"{folders[0]}/config.json" in listed:
        return {name: file for name, file in listed.items() if _folder_of(name) in folders}
    if "config.json" in listed:
        return _as_subfolders(listed, folders)
    raise SettingsError(
        f"checkpoint.{spec.name}: {location} has neither config.json nor {folders[0]}/config.json. "
        "To use one of its files of weights, name that file."
    )


def _as_subfolders(listed: Mapping[str, Listed], folders: Sequence[str]) -> dict[str, Listed]:
    model, *helpers = folders
    patterns = {model: _OF_THE_MODEL}
    patterns |= {
        folder: files for kind, files in _OF_A_HELPER.items() for folder in helpers if re.fullmatch(kind, folder)
    }
    return {
        f"{folder}/{name}": file
        for folder, pattern in patterns.items()
        for name, file in listed.items()
        if "/" not in name and re.fullmatch(pattern, name)
    }


def _in_folder(location: str, folders: Iterable[str]) -> dict[str, Listed]:
    if not Path(location).is_dir():
        raise SettingsError(f"checkpoint: the folder {location} does not exist.")
    stamps = stamps_of(Path(location), folders)
    return {name: Listed(Origin(location=location, commit=None, name=name), stamp) for name, stamp in stamps.items()}


def _local(file: Path) -> Listed:
    origin = Origin(location=str(file.parent), commit=None, name=file.name)
    return Listed(origin, origin.stamp())


def _on_the_hub(repo: str) -> dict[str, Listed]:
    from latentprep.encoders import hub

    commit, files = hub.list_files(repo)
    return {
        name: Listed(Origin(location=repo, commit=commit, name=name), size=file.size, sha256=file.sha256)
        for name, file in files.items()
    }


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0]
