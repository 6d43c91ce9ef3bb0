"""A recipe's caption step, such as extract_quotes: derives an encoder's text from each caption."""

from collections.abc import Iterator

from latentprep.encoders.spec import CaptionStep
from latentprep.pipeline.artifacts import Derived, DerivedText
from latentprep.pipeline.inputs import Intake
from latentprep.pipeline.step import Out
from latentprep.schema.samples import Notice
from latentprep.sources.listing import Notices


def derive_texts(step: CaptionStep, intake: Intake, derived: Out[Derived]) -> None:
    warnings: list[Notice] = []

    def texts() -> Iterator[DerivedText]:
        for sample in intake.listed(Notices()):
            warnings.extend(sample.notice(*warning) for warning in step.warnings(sample.caption))
            if (text := step.derive(sample.caption)) is not None:
                yield DerivedText(sample.id, text)

    derived.texts(step).write(texts())
    derived.warnings(step).write(warnings)
