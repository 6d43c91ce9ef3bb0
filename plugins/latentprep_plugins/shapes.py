"""The shapes of a sample's tensors, from the headers of its features' files or from its row."""

from latentprep.recipes import get_recipe
from latentprep.schema.columns import TokenShape
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Sample
from latentprep.store.features import Features
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.shards import sha256_in
from latentprep_plugins.shown import Shown

Shapes = dict[str, list[int] | None]  # by column. None where it cannot be read


def shapes_of(shown: Shown, sample: Sample) -> Shapes:
    columns, features, shapes = shown.version.columns, Features(shown.store), Shapes()
    for spec in get_recipe(columns.recipe).encoders:
        for slot, output in spec.slots(spec.name).items():
            rule = columns.shapes.get(output.column)
            if rule and slot in sample.features:
                shapes[output.column] = features.shape(sample.features[slot])
            elif isinstance(rule, TokenShape):
                shapes[output.column] = [0, *rule.token]  # the encoder had no input
    if not columns.shapes:  # such rows do not hold the features as they are, so their slots are shown
        shapes = {slot: features.shape(feature) for slot, feature in sample.features.items()}
    if None in shapes.values():  # the features have been dropped
        return _shapes_in_row(shown, sample) or shapes
    return shapes


def _shapes_in_row(shown: Shown, sample: Sample) -> Shapes:
    store, columns, sha256 = shown.store, shown.version.columns, sha256_in(sample.shard)
    size = next(shard.bytes for shard in shown.version.shards if shard.sha256 == sha256)
    tensors = [column for column in columns.layout if column not in columns.types]
    try:
        file = RangedFile(store, sample.shard, size, Footer.fetch(store, sample.shard, size).parse())
        row = file.row(sample.row, [f"{column}_shape" for column in tensors])
    except (DataError, Missing):
        return {}
    return {column: row[f"{column}_shape"] for column in tensors}
