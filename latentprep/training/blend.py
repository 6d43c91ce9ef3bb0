"""The datasets that one loader reads, and their weights."""

import logging
import math
import os
from collections.abc import Mapping
from fractions import Fraction
from numbers import Real

from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep.store.locations import open_backend
from latentprep.training.catalog import Catalog, open_catalog
from latentprep.training.mixing import Captions, Mix, Pool, pools_of

log = logging.getLogger("latentprep")
Location = str | os.PathLike[str]
MAX_WEIGHT = 1000


class Blend:
    def __init__(
        self, output: Location | Mapping[Location, float], version: int | Mapping[Location, int] | None
    ) -> None:
        weights = dict(output) if isinstance(output, Mapping) else {output: 1}
        if not weights:
            raise SettingsError("Give at least one dataset, as in {output_a: 3, output_b: 1}.")
        if version is not None and not isinstance(version, Mapping) and len(weights) > 1:
            raise SettingsError("version: with several datasets, give each its own, as in {output_a: 3}.")
        numbers = version if isinstance(version, Mapping) else dict.fromkeys(weights, version)
        if unknown := [name for name in numbers if name not in weights]:
            raise SettingsError(f"version: {unknown[0]} is not one of the datasets.")
        self._names, self._weights = [*weights], [_weight(*each) for each in weights.items()]
        self.catalogs = [
            open_catalog(open_backend(os.fspath(name)), None if (number := numbers.get(name)) is None else int(number))
            for name in weights
        ]
        for other in self.catalogs[1:]:
            _require_alike(self.catalogs[0], other)

    @property
    def numbers(self) -> list[int | None]:
        return [catalog.version.number if catalog.version else None for catalog in self.catalogs]

    @property
    def version(self) -> int | dict[Location, int | None] | None:
        """In the form that `dataloader` takes."""
        return self.numbers[0] if len(self.catalogs) == 1 else dict(zip(self._names, self.numbers, strict=True))

    @property
    def weights(self) -> list[str]:
        return [*map(str, self._weights)]

    @property
    def identity(self) -> str:
        identities = [catalog.identity for catalog in self.catalogs]
        return identities[0] if len(identities) == 1 else digest(identities)

    @property
    def location(self) -> str:
        return ", ".join(catalog.location for catalog in self.catalogs)

    def mix(self, split: str, captions: Captions, seed: int) -> Mix:
        pools, first_row = list[Pool](), 0
        for catalog, weight in zip(self.catalogs, self._weights, strict=True):
            pools += pools_of(catalog, weight, first_row, split, captions) if weight else []
            first_row += catalog.rows
        return Mix(pools, seed)


def _weight(name: Location, given: object) -> Fraction:
    if not isinstance(given, Real) or not math.isfinite(given) or not 0 <= float(given) <= MAX_WEIGHT:
        raise SettingsError(
            f"The weight of {name} is how often an epoch has each of its rows: from 0 to {MAX_WEIGHT:,}, not {given!r}."
        )
    return Fraction(float(given)).limit_denominator(10**6)


def _require_alike(first: Catalog, other: Catalog) -> None:
    """One batch may have rows of both, and one rule normalises them."""
    both = f"{first.location} and {other.location}"
    if first.recipe != other.recipe:
        recipes = " and ".join(each.recipe or "other people's parquet" for each in (first, other))
        raise SettingsError(f"{both} cannot be mixed: they are of {recipes}.")
    if first.scaling != other.scaling:
        raise SettingsError(f"{both} cannot be mixed: their latents are not known to be scaled alike.")
    if first.version and other.version:
        if first.version.columns.shapes != other.version.columns.shapes:
            raise SettingsError(f"{both} cannot be mixed: their checkpoints give tensors of other shapes.")
        if first.version.made_with.fingerprints != other.version.made_with.fingerprints:
            log.warning(f"{both} were encoded with other weights or another precision. `latentprep show` has both.")
