"""A recipe's caption step, such as extract_quotes: derives an encoder's text from each caption."""

from latentprep.encoders.spec import CaptionStep
from latentprep.pipeline.artifacts import Derived, DerivedText
from latentprep.pipeline.inputs import Intake
from latentprep.pipeline.step import Out


def derive_texts(step: CaptionStep, intake: Intake, derived: Out[Derived]) -> None:
    samples = intake.listed().samples
    texts = [DerivedText(sample.id, text) for sample in samples if (text := step.derive(sample.caption)) is not None]
    warnings = [sample.notice(*warning) for sample in samples for warning in step.warnings(sample.caption)]
    derived.texts(step).write(texts)
    derived.warnings(step).write(warnings)
