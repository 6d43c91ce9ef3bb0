"""Which of a checkpoint's files make up an encoder."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel

from latentprep.schema.errors import SettingsError

Config = Mapping[str, Any]
Fetch = Callable[[str], Path]  # a file's name -> a local copy

# A file of this name among an encoder's marks its weights as random.
STAND_IN_MARK = "RANDOM_WEIGHTS.txt"
# A single file of weights goes by this name in its encoder's subfolder, whatever its own name and format are.
SINGLE_FILE = "single-file.safetensors"
# In the folder that a loader is given, this stands in its place, and says where it is and which model it should hold.
SINGLE_FILE_NOTE = "single-file.json"
FP8_WARNING = (
    "Its weights are rounded to fp8, so it is not the full model, and gives other embeddings. "
    "For the model's own values, name the fp16 or bf16 file."
)
# How diffusers names its files of weights. transformers never reads these.
DIFFUSERS_WEIGHTS = "diffusion_pytorch_model"
# What the loaders read. Notes, pickles and variants such as model.fp16.safetensors are left out.
_MODEL_FILE = re.compile(r"[\w-]+\.(json|safetensors|safetensors\.index\.json|txt|model|jinja)")
# Two checkpoints that share an encoder may differ in these.
_BOOKKEEPING = ("_name_or_path", "_diffusers_version", "transformers_version")


class Part(BaseModel, frozen=True):
    """An encoder's share of a checkpoint. Its fingerprint covers `hashed` and `config`."""

    hashed: tuple[str, ...]
    config: Config
    config_files: tuple[str, ...]  # what `config` was taken from


class Lacks(SettingsError):
    """A file that an encoder needs is not in the checkpoint."""


class Files(Protocol):
    @property
    def folders(self) -> tuple[str, ...]:
        """The folders that hold the encoder's files. "" is the checkpoint's top."""

    def select(self, names: Sequence[str], fetch: Fetch) -> Part: ...


@dataclass(frozen=True)
class Subfolders:
    """diffusers' layout. The first folder holds config.json and the weights."""

    folders: tuple[str, ...]
    more_models: tuple[str, ...] = ()  # those of the other folders that do too. Each one's config is under its name
    unread: tuple[str, ...] = ()  # how the names begin of files that look like the model's, and are never loaded

    def select(self, names: Sequence[str], fetch: Fetch) -> Part:
        parts = (name.partition("/") for name in names if not name.startswith(self.unread))
        ours = [
            f"{folder}/{file}" for folder, _, file in parts if folder in self.folders and _MODEL_FILE.fullmatch(file)
        ]
        model, *others = self.folders
        config_files = tuple(f"{folder}/config.json" for folder in (model, *self.more_models))
        weights = [f"{folder}/*.safetensors" for folder in (model, *self.more_models)]
        require(ours, [*config_files, *weights, *(f"{folder}/*" for folder in others)])
        config, *more = (
            {key: value for key, value in read_json(fetch(file)).items() if key not in _BOOKKEEPING}
            for file in config_files
        )
        config |= zip(self.more_models, more, strict=True)
        return Part(hashed=tuple(sorted(set(ours) - set(config_files))), config=config, config_files=config_files)


def mark_as_stand_in(folder: Path) -> None:
    (folder / STAND_IN_MARK).write_text("Random weights from latentprep. Do not train on their output.\n")


def require(names: Sequence[str], patterns: Sequence[str]) -> None:
    for pattern in patterns:
        if not any(Path("/", name).match(f"/{pattern}") for name in names):
            raise Lacks(pattern)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise SettingsError(f"{path} is not a valid JSON object: {error}.") from None
