"""The order of the steps. The command line and the DAGs both walk this declaration, and have none of their own."""

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import LaidOut, Planned, Scanned
from latentprep.pipeline.step import Mapped, Step
from latentprep.pipeline.steps.assemble import assemble
from latentprep.pipeline.steps.caption_step import derive_texts
from latentprep.pipeline.steps.check_collator import check_collator
from latentprep.pipeline.steps.encode import encode
from latentprep.pipeline.steps.export import export
from latentprep.pipeline.steps.layout import layout
from latentprep.pipeline.steps.plan import plan
from latentprep.pipeline.steps.probe import probe
from latentprep.pipeline.steps.publish import publish
from latentprep.pipeline.steps.scan import scan
from latentprep.pipeline.steps.validate_schema import validate_schema
from latentprep.recipes.recipe import Recipe

NEW_FILES = Mapped(lambda folder: Scanned(folder).to_probe, "file", listed_by="batch_probe")
NEW_SHARDS = Mapped(lambda folder: LaidOut(folder).to_write, "row", listed_by="layout")


def stages(recipe: Recipe) -> list[list[Step]]:
    """Each stage follows the one before it, and the steps within a stage may run side by side.

    The first step begins the run, so it is called directly, and not through `Run.perform`.
    """
    return [
        [Step("scan", scan, in_dry_run=True)],
        [Step("probe", probe, NEW_FILES, in_dry_run=True)],
        *([Step(each.name, derive_texts, in_dry_run=True, subject=each)] for each in recipe.caption_steps),
        [Step("plan", plan, in_dry_run=True, if_unchanged=True)],
        [encode_step(recipe, spec) for spec in recipe.encoders],
        [Step("layout", layout)],
        [Step("assemble", assemble, NEW_SHARDS)],
        [Step("validate_schema", validate_schema, NEW_SHARDS)],
        [Step("check_collator", check_collator, NEW_SHARDS)],
        [Step("publish", publish, if_unchanged=True)],
        [Step("export", export, if_unchanged=True, applies_to=lambda dataset: bool(dataset.exports))],
    ]


def encode_step(recipe: Recipe, spec: EncoderSpec) -> Step:
    noun = recipe.file_noun if spec.reads_files else "text"
    work = Mapped(lambda folder: Planned(folder).work(spec), noun, listed_by=f"batch_{spec.name}")
    return Step(f"encode_{spec.name}", encode, work, subject=spec)


def steps_of(recipe: Recipe) -> dict[str, Step]:
    """All the steps by name, in an order in which they can be run."""
    return {step.name: step for stage in stages(recipe) for step in stage}
