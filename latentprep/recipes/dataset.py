"""A dataset file together with its recipe, which fills in the defaults and checks the limits."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from latentprep.config.dataset_file import DatasetFile, Device
from latentprep.config.runners import Local
from latentprep.encoders.spec import EncoderSpec
from latentprep.recipes import DEFAULT_RECIPE, get_recipe
from latentprep.recipes.recipe import Recipe
from latentprep.recipes.trainers import pairing_problem
from latentprep.schema.columns import Dtype


class Dataset(DatasetFile, frozen=True):
    recipe_name: str = Field(default=DEFAULT_RECIPE, alias="recipe")

    @model_validator(mode="after")
    def _suits_the_recipe(self) -> Self:
        problems = [*self.recipe.problems(self), *self._kept_problems()]
        for part in self.sources:
            found = self.recipe.problems(self.with_only(part))
            problems += [f"sources, {part.name}: {problem}" for problem in found if problem not in problems]
        names = [spec.name for spec in self.recipe.encoders if spec.precision]
        for key, setting in (("precision", self.precision), ("device", self.device)):
            for name in setting if isinstance(setting, dict) else ():
                if name not in names:
                    problems += [f"{key}: there is no encoder {name!r} with weights. Choose from: {', '.join(names)}."]
        if unknown := self.encoder_locations.keys() - self.recipe.replaceable:
            keys = ", ".join(["base", *self.recipe.replaceable])
            problems += [f"checkpoint: {self.recipe_name} has no key {min(unknown)!r}. Choose from: {keys}."]
        pairings = (pairing_problem(each.to, self.recipe_name) for each in self.exports)
        problems += [f"exports: {problem}" for problem in pairings if problem]
        if problems:
            raise ValueError(" ".join(problems))
        asked = set(map(self._device_asked_for, names))
        if self.runner.gpus == 0 and "cuda" in asked:
            raise ValueError("`device: cuda` contradicts the runner's `gpus: 0`.")
        if self.runner.gpus == 1 and asked == {"cpu"}:
            raise ValueError("`device: cpu` contradicts the runner's `gpus: 1`.")
        return self

    def _kept_problems(self) -> Iterator[str]:
        # Readers take any column with these endings for a part of a tensor, and DuckDB minds no letter case.
        taken, spellings = {*self.recipe.layout, "prompt"}, dict[str, str]()
        for manifest in dict.fromkeys(each.manifest for each in (self, *self.sources)):
            columns = dict[str, str]()  # by name
            for column, name in manifest.kept:
                advice = f'Keep it under another, as in "{column} as new_name".'
                if name.lower() in taken or name.endswith(("_bytes", "_shape", "_dtype")):
                    yield f"manifest.keep: rows have a use of their own for the name {name!r}. {advice}"
                elif spellings.setdefault(name.lower(), name) != name or columns.setdefault(name, column) != column:
                    yield f"manifest.keep: two columns would be named {name!r}, letter case aside. {advice}"

    @property
    def recipe(self) -> Recipe:
        return get_recipe(self.recipe_name)

    @property
    def checkpoint_location(self) -> str:
        """The base, which has every file that `encoder_locations` does not replace."""
        return self.checkpoint_places.get("base", self.recipe.checkpoint)

    @property
    def encoder_locations(self) -> dict[str, str]:
        return {name: place for name, place in self.checkpoint_places.items() if name != "base"}

    @property
    def checkpoint_in_words(self) -> str:
        named = [f"{name} from {place}" for name, place in self.encoder_locations.items()]
        return (
            ", ".join([*named, f"anything else from {self.checkpoint_location}"]) if named else self.checkpoint_location
        )

    def device_of(self, encoder: str) -> Device:
        """Where an encoder runs. One without weights has no use for a GPU.

        A container is for a GPU unless the file says otherwise, so that none crawls on the CPU unnoticed.
        """
        if self.recipe.encoder(encoder).precision is None:
            return "cpu"
        if (asked := self._device_asked_for(encoder)) != "auto":
            return asked
        if self.runner.gpus is not None:
            return "cuda" if self.runner.gpus else "cpu"
        return "auto" if isinstance(self.runner, Local) else "cuda"

    def _device_asked_for(self, encoder: str) -> Device:
        return self.device.get(encoder, "auto") if isinstance(self.device, dict) else self.device

    def precision_of(self, encoder: EncoderSpec) -> Dtype | None:
        if encoder.precision is None:
            return None
        if isinstance(self.precision, dict):
            return self.precision.get(encoder.name, encoder.precision)
        return encoder.precision if self.precision == "auto" else self.precision

    def uses_tf32(self, encoder: EncoderSpec, device_type: str) -> bool:
        """Whether cuDNN may compute in TF32, as the model's own code lets it. A precision that is named is exact."""
        is_named = encoder.name in self.precision if isinstance(self.precision, dict) else self.precision != "auto"
        return encoder.tf32 and device_type == "cuda" and not is_named
