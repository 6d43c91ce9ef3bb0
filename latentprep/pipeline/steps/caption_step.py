"""A recipe's caption step, such as extract_quotes: derive an encoder's text from each caption."""

from dataclasses import dataclass

from latentprep.pipeline.inputs import listed
from latentprep.pipeline.run import Run
from latentprep.recipes.recipe import CaptionStep
from latentprep.schema.samples import Notice


@dataclass(frozen=True, slots=True)
class _Derived:
    id: str
    text: str


def derive_texts(run: Run, step: CaptionStep) -> None:
    samples = listed(run).samples
    derived = [_Derived(sample.id, text) for sample in samples if (text := step.derive(sample.caption)) is not None]
    warnings = [sample.notice(*warning) for sample in samples for warning in step.warnings(sample.caption)]
    run.save_table(f"{step.name}/texts", _Derived, derived)
    run.save_table(f"{step.name}/warnings", Notice, warnings)


def derived_texts(run: Run, step: CaptionStep) -> dict[str, str]:
    """By sample id. A sample that gives the encoder no input is left out."""
    return {derived.id: derived.text for derived in run.load_table(f"{step.name}/texts", _Derived)}
