"""Gives a single file's weights under a library's names, if they are exactly those of the model in config.json."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import torch

from latentprep.encoders.files import SINGLE_FILE_NOTE
from latentprep.encoders.single_files.reading import Weights, has_fp8, in_dtype, open_weights, require_plain_or_fp8
from latentprep.schema.errors import SettingsError

if TYPE_CHECKING:  # it imports every model's class, which an encoder that is given a folder has no need of
    from latentprep.encoders.single_files.layouts import Layout

# A VAE is loaded one half at a time, and the other half is not looked at.
_HALVES = {"encoder": r"^(encoder|quant_conv)\.", "decoder": r"^(decoder|post_quant_conv)\."}


def single_file_in(folder: Path, dtype: torch.dtype, without: str = "decoder") -> Weights | None:
    """Gives the weights of the single file that stands in for this folder's own, or None if none does."""
    if not (folder / SINGLE_FILE_NOTE).exists():
        return None
    note = json.loads((folder / SINGLE_FILE_NOTE).read_bytes())
    path, layout = Path(note["path"]), resolve_name(note["layout"])
    return _fitted(path, _used(path, layout), layout, folder, dtype, without)


def examine(path: Path, layout_name: str, config_file: Path) -> bool:
    """Raises if the file could not be loaded, and reads none of its weights. Tells whether any of them is in fp8."""
    layout = resolve_name(layout_name)
    shapes = {name: weight.to("meta") for name, weight in _used(path, layout).items()}
    _fitted(path, shapes, layout, config_file.parent, torch.float32, "decoder")
    return has_fp8(shapes)


def _used(path: Path, layout: "Layout") -> Weights:
    weights = {name: weight for name, weight in open_weights(path).items() if not re.search(layout.unused, name)}
    require_plain_or_fp8(path, weights)
    return weights


def _fitted(path: Path, given: Weights, layout: "Layout", folder: Path, dtype: torch.dtype, without: str) -> Weights:
    try:
        with torch.device("meta"):
            model = layout.build(folder)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise SettingsError(f"The base's config.json for {path} is not that of {layout.name}: {error}") from error

    def kept(weights: Weights) -> Weights:
        unwanted = f"{layout.unused}|{_HALVES[without]}"
        return {name: weight for name, weight in weights.items() if not re.search(unwanted, name)}

    found = kept(layout.rename(in_dtype(given, dtype), model.config))
    if misfits := list(_misfits(found, kept(model.state_dict()))):
        raise _refusal(path, layout, misfits)
    return found


def _misfits(found: Weights, expected: Weights) -> Iterator[str]:
    for name in sorted(expected.keys() & found.keys()):
        if found[name].shape != expected[name].shape:
            yield f"the file's {name} has shape {list(found[name].shape)}, not {list(expected[name].shape)}"
    yield from (f"the file lacks {name}" for name in sorted(expected.keys() - found.keys()))
    yield from (f"the model has no place for the file's {name}" for name in sorted(found.keys() - expected.keys()))


def _refusal(path: Path, layout: "Layout", misfits: list[str]) -> SettingsError:
    from latentprep.encoders.single_files.layouts import recognise

    model = recognise(open_weights(path))
    if model not in (None, layout.name):
        return SettingsError(f"{path} is {model}. This encoder needs {layout.name}, and {misfits[0]}.")
    more = f", and {len(misfits) - 1:,} more weights do not fit" if len(misfits) > 1 else ""
    return SettingsError(
        f"{path} is not {layout.name} as the base's config.json describes it: {misfits[0]}{more}. "
        "Is it of another size, or is checkpoint.base another model's?"
    )
