"""Reads a YAML file, within limits that keep a small one from taking long."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from latentprep.schema.errors import SettingsError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES, MAX_DEPTH = 10_000, 20  # with every alias written out


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise SettingsError(f"this is no dataset file: it is larger than {MAX_FILE_BYTES:,} bytes.")
        _require_modest(data)
        return YAML(typ="safe", pure=True).load(data)
    except OSError as error:
        raise SettingsError(f"{error.strerror}. `latentprep init SOURCE OUTPUT` writes a dataset file.") from None
    except MarkedYAMLError as error:
        problem = "this key is given twice" if isinstance(error, DuplicateKeyError) else error.problem
        raise SettingsError(f"line {error.problem_mark.line + 1}: {problem}.") from None
    except YAMLError:
        raise SettingsError("it is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, LookupError, AssertionError):  # their texts repeat the value, which may be a secret
        raise SettingsError("a key or a value is not of the kind that it looks like. Put it in quotes.") from None


def _require_modest(data: bytes) -> None:
    """Goes through the text without building anything. An alias counts as all that it stands for."""
    values = 0
    opened: list[tuple[str | None, int]] = []  # the lists and maps that we are in: their anchors, and the count before
    sizes: dict[str | None, int] = {}  # by anchor
    for event in YAML(typ="safe", pure=True).parse(data):
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # while it is open, an alias to it would never end
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, events.ScalarEvent):
            sizes[event.anchor] = 1
            values += 1
        elif isinstance(event, events.AliasEvent):
            values += sizes.get(event.anchor, 1)
        where = f"line {event.start_mark.line + 1}"
        if len(opened) > MAX_DEPTH:
            raise SettingsError(f"{where}: lists and maps are nested more than {MAX_DEPTH} deep.")
        if values > MAX_VALUES:
            raise SettingsError(f"{where}: with its aliases written out, the file has over {MAX_VALUES:,} values.")
