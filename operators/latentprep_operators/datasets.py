"""The dataset files that this Airflow knows."""

import os
import re
from contextlib import suppress
from pathlib import Path

from airflow.sdk import Context

from latentprep.config import dataset_file
from latentprep.config.yaml_file import MAX_FILE_BYTES
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep_operators.base import DatasetOperator
from latentprep_operators.encode import operator_for

# The key at the start of a line, as in YAML. In JSON, the first of its name.
_NAME = re.compile(r"""(?:^|[{,]\s*(?="))["']?name["']?\s*:\s*["']?([A-Za-z0-9][A-Za-z0-9_-]*)""", re.MULTILINE)


def read_datasets() -> tuple[dict[Path, Dataset], dict[Path, str]]:
    """The files in $LATENTPREP_DATASETS that can be used, and what is wrong with each of the others."""
    folder = os.environ.get("LATENTPREP_DATASETS")
    if not folder or not Path(folder).is_dir():
        raise SettingsError(f"Set LATENTPREP_DATASETS to the folder of dataset files. It is now {folder!r}.")
    loaded, broken = {}, {}
    for path in dataset_file.files_in(Path(folder).absolute()):
        try:
            dataset = Dataset.load(path)
            operator_for(dataset.runner)  # raises if its provider is not installed
            loaded[path] = dataset
        except SettingsError as error:
            broken[path] = str(error)
        except Exception as error:  # noqa: BLE001 (whatever one file does, the others keep their DAGs)
            broken[path] = f"{path}: it cannot be read ({type(error).__name__})."
    owners: dict[str, Path] = {}
    # Of two files with one name, the file that is called after it wins, so that a stray copy takes nothing over.
    for path in sorted(loaded, key=lambda path: path.stem != loaded[path].name):
        name = loaded[path].name
        if owners.setdefault(name, path) != path:
            broken[path] = f"{path}: name: {name} is taken by {owners[name].name}. Choose another."
    return {path: loaded[path] for path in owners.values()}, broken


def broken_dag_id(path: Path) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', path.name)[:200]}_broken"


def name_meant_by(path: Path) -> str:
    """Guesses the dataset that a broken file is for, from its `name` or else from its own name. It need not be YAML."""
    with suppress(OSError), path.open(errors="replace") as file:
        text = file.read(MAX_FILE_BYTES).removeprefix("\ufeff")
        if found := _NAME.search(text):
            return found[1]
    return path.stem


class CheckFileOperator(DatasetOperator):
    """Fails with the reason for as long as the dataset file is broken."""

    def work(self, context: Context) -> None:
        if error := read_datasets()[1].get(Path(self.dataset_file)):
            raise SettingsError(error)
