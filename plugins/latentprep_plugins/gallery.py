"""One page of a bucket's samples. It opens no video, and reads no tensor."""

import json
import math
from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

from fastapi import HTTPException

from latentprep.recipes import get_recipe
from latentprep.recipes.recipe import Recipe
from latentprep.schema.columns import TokenShape
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Sample
from latentprep.store import thumbnails
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features
from latentprep.store.ranges import Footer, RangedFile
from latentprep.store.versions import Version, Versions

PER_PAGE = 24
_CAPTION_SHOWN = 5000  # characters
_SHOWN = ("id", "file_name", "caption", "start", "details", "features", "shard", "row")


class Card(NamedTuple):
    sample: Sample
    pictures: list[str | None]  # data URLs, so that no route has to serve pictures
    caption: list[tuple[str, bool]]  # each piece, and whether it is quoted
    details: dict[str, str]
    shapes: dict[str, list[int] | None]


def facts(store: Backend, version: Version, bucket: str | None, number: int) -> dict[str, Any]:
    buckets = version.buckets
    bucket = bucket or next(iter(buckets))
    if bucket not in buckets:
        raise HTTPException(404, f"Version {version.number} has no such bucket.")
    if number > (pages := math.ceil(buckets[bucket] / PER_PAGE)):
        raise HTTPException(404, f"That bucket ends at page {pages:,}.")
    rows = list(islice(_rows_of(version, bucket), (number - 1) * PER_PAGE, number * PER_PAGE))
    samples = [Sample(**fields) for fields in Versions(store).glance(version, _SHOWN, rows)]
    with ThreadPoolExecutor(THREADS) as pool:
        cards = pool.map(lambda sample: _card(store, version, sample), samples)
        return {"buckets": buckets, "bucket": bucket, "number": number, "pages": pages, "cards": list(cards)}


def _rows_of(version: Version, bucket: str) -> Iterator[int]:
    first = 0
    for shard in version.shards:
        if shard.bucket == bucket:
            yield from range(first, first + shard.rows)
        first += shard.rows


def _card(store: Backend, version: Version, sample: Sample) -> Card:
    recipe, shapes = get_recipe(version.columns.recipe), dict[str, list[int] | None]()
    for spec in recipe.encoders:
        for slot, output in spec.slots(spec.name).items():
            rule = version.columns.shapes.get(output.column)
            if rule and slot in sample.features:
                shapes[output.column] = Features(store).shape(sample.features[slot])
            elif isinstance(rule, TokenShape):
                shapes[output.column] = [0, *rule.token]  # the encoder had no input
    if not version.columns.shapes:  # such rows do not hold the features as they are, so their slots are shown
        shapes = {slot: Features(store).shape(feature) for slot, feature in sample.features.items()}
    if None in shapes.values():  # the features have been dropped
        shapes = _shapes_in_row(store, version, sample) or shapes
    jpegs = (thumbnails.read(store, sample.features[slot]) for slot in recipe.pictured(sample.features))
    pictures = [f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" if jpeg else None for jpeg in jpegs]
    details = {key: _in_words(value) for key, value in json.loads(sample.details or "{}").items() if value}
    details.pop("path", None)  # the card's title
    return Card(sample, pictures, list(_pieces(recipe, sample.caption)), details, shapes)


def _shapes_in_row(store: Backend, version: Version, sample: Sample) -> dict[str, list[int] | None]:
    size = next(shard.bytes for shard in version.shards if shard.sha256 in sample.shard)
    tensors = [column for column in version.columns.layout if column not in version.columns.types]
    try:
        file = RangedFile(store, sample.shard, size, Footer.fetch(store, sample.shard, size).parse())
        row = file.row(sample.row, [f"{column}_shape" for column in tensors])
    except (DataError, Missing):
        return {}
    return {column: row[f"{column}_shape"] for column in tensors}


def _in_words(value: object) -> str:
    return (", ".join(value) if isinstance(value, list) else str(value))[:_CAPTION_SHOWN]


def _pieces(recipe: Recipe, caption: str) -> Iterator[tuple[str, bool]]:
    shown, done = caption[:_CAPTION_SHOWN], 0
    for start, end in sorted(span for step in recipe.caption_steps for span in step.spans(shown)):
        yield from [(shown[done:start], False), (shown[start:end], True)]
        done = end
    yield shown[done:] + " …" * (len(caption) > len(shown)), False
