"""What the text encoders make of "". Inference conditions on it for guidance, so each version keeps it for trainers."""

from latentprep.pipeline.run import Run
from latentprep.recipes import get_recipe
from latentprep.schema.columns import Columns, TokenShape
from latentprep.store.features import IMPORTED, text_feature
from latentprep.store.records import FORMAT
from latentprep.store.versions import Provenance


def features(made_with: Provenance, columns: Columns) -> dict[str, str]:
    """By encoder. Nothing says which weights made an imported column, so it has none."""
    encoders = get_recipe(columns.recipe).encoders
    reading = {s.name for s in encoders if isinstance(columns.shapes.get(s.column), TokenShape) and not s.caption_step}
    return {
        name: text_feature(used.fingerprint, "")
        for name, used in made_with.encoders.items()
        if name in reading and used.fingerprint != IMPORTED
    }


def write(run: Run) -> str | None:
    """The key of a file with each column's tensor, in the stored dtype."""
    import safetensors.torch

    from latentprep.schema.tensors import DTYPES

    made_with, columns = run.settings.made_with, run.settings.columns
    wanted = features(made_with, columns)
    if not wanted or not all(map(run.features.has, wanted.values())):
        return None
    dtype = DTYPES[columns.dtype]
    tensors = {made_with.encoders[name].column: run.features.read(wanted[name]).to(dtype) for name in wanted}
    return run.versions.write_file(safetensors.torch.save(tensors, {"format": str(FORMAT)}), ".safetensors")
