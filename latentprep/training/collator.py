"""`latentprep.collate`: rows go to their own recipe's collator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import torch

from latentprep.formats import RECIPE_COLUMN
from latentprep.recipes import DEFAULT_RECIPE, RECIPES, added_recipes, get_recipe
from latentprep.schema.columns import METADATA_TYPES, tensor_names
from latentprep.schema.errors import DataError, SettingsError
from latentprep.schema.tensors import to_columns


def collate(rows: Sequence[Mapping[str, Any]], **options: Any) -> dict[str, Any]:
    """Batches rows of one bucket, from parquet or `open_dataset`. The options are those of their recipe's collator."""
    if not rows:
        raise SettingsError("collate needs at least one row.")
    rows = [_as_stored(row) for row in rows]
    recipe, *others = sorted({row.get(RECIPE_COLUMN) or _recipe_with_the_tensors_of(rows[0]) for row in rows})
    if others:
        raise DataError("These rows are of different recipes. Take each batch from one bucket of one dataset.")
    return collator_of(recipe, options)(rows)


def _as_stored(row: Mapping[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for name, value in row.items():
        stored |= to_columns(name, value) if isinstance(value, torch.Tensor) else {name: value}
    return stored


def _recipe_with_the_tensors_of(row: Mapping[str, Any]) -> str:
    """A row in FastVideo's schema does not name its recipe. Recipes with the same columns collate alike."""
    tensors = set(tensor_names(row))
    for name in chain(RECIPES, added_recipes()):
        with suppress(SettingsError):  # another package's recipe may be broken
            if set(get_recipe(name).layout) - METADATA_TYPES.keys() == tensors:
                return name
    return DEFAULT_RECIPE


def collator_of(recipe: str, options: Mapping[str, Any]) -> Callable[..., dict[str, Any]]:
    """Gives the recipe's collator with these options. Wrong ones are refused here, before any row has been read."""
    module = import_module(get_recipe(recipe).collator)
    known = list(inspect.signature(module.collate).parameters)[2:]
    if unknown := options.keys() - known:
        raise SettingsError(f"This dataset's collator has no option {min(unknown)!r}. It has: {', '.join(known)}.")
    module.check_options(**options)
    # A worker that is spawned gets these by pickle, which cannot carry the functions of the config.
    outputs = [replace(output, shape=None, normalisation=None) for output in get_recipe(recipe).outputs]
    return partial(module.collate, outputs=outputs, **options)
