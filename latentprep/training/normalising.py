"""Turns a batch's stored latents into those that the model's transformer takes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from latentprep.formats.fastvideo import FIRST_FRAME
from latentprep.recipes import DEFAULT_RECIPE, get_recipe
from latentprep.schema.columns import Latents, Scaling
from latentprep.schema.errors import SettingsError
from latentprep.training.catalog import Catalog


def rules_of(catalog: Catalog) -> dict[str, Latents]:
    if catalog.scaling is None:
        raise SettingsError(
            f"normalize: {catalog.location} does not give one rule for its latents. They may be imported, not "
            "latentprep's, or of several VAEs. Scale them yourself, or give a dataset's output or a pulled folder."
        )
    return latents_by_column(catalog.recipe or DEFAULT_RECIPE, catalog.scaling)


def latents_by_column(recipe: str, scaling: Scaling) -> dict[str, Latents]:
    """Gives the rule of each column that a batch has raw. A condition that is stored normalised has none."""
    if scaling.main.posterior == "mean and log-variance":  # such a collator scales what it draws
        return {}
    outputs = get_recipe(recipe).outputs
    raw = [next(output.column for output in outputs if output.role == "latent")]
    if FIRST_FRAME in get_recipe(recipe).layout and all(output.column != FIRST_FRAME for output in outputs):
        raw.append(FIRST_FRAME)  # it is cut from the latent
    return dict.fromkeys(raw, scaling.main) | scaling.others


def normalised(latents: torch.Tensor, rule: Latents) -> torch.Tensor:
    """Takes a batch of one column, and gives it in the same dtype. The arithmetic is in float32."""
    shift = rule.shift or 0
    if rule.mean and rule.std:
        shape = [size if axis in (rule.axes or (0,)) else 1 for axis, size in enumerate(latents.shape[1:])]
        values = latents.float() - (torch.tensor(rule.mean).view(shape) + shift)
        values /= torch.tensor(rule.std).view(shape)
    else:
        values = latents.float() - shift
    if rule.scaling_factor != 1:
        values *= rule.scaling_factor
    return values.to(latents.dtype)


def collate_normalised(
    collate: Callable[..., dict[str, Any]], rules: Mapping[str, Latents], *rows: Any, **options: Any
) -> dict[str, Any]:
    batch = collate(*rows, **options)
    for column, rule in rules.items():
        batch[column] = normalised(batch[column], rule)
    return batch
