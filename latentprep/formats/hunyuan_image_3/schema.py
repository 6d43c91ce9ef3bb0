"""The columns of a row, and the spans that say what each of its tokens is."""

from typing import NamedTuple

from latentprep.encoders.hunyuan_image_3.template import KINDS
from latentprep.formats import RECIPE_COLUMN, Row
from latentprep.schema.errors import DataError


class Span(NamedTuple):
    """Tokens [start, stop). Only those of an image have a grid."""

    kind: str
    start: int
    stop: int
    height: int = 0
    width: int = 0


IMAGES = ("cond_vae", "cond_vit", "gen_image")
SPAN_COLUMNS = tuple(f"span_{field}s" for field in Span._fields)
# The same in every row, so that rows can be collated without their checkpoint.
CONSTANTS = {
    "template": "string",
    "pad_id": "int64",
    "cfg_id": "int64",
    "rope_dim": "int64",
    "rope_theta": "float64",
    "scaling_factor": "float64",
}
TYPES = {
    "id": "string",
    RECIPE_COLUMN: "string",
    "task": "string",
    "file_name": "string",
    "caption": "string",
    "cond_images": "string[]",
    "width": "int64",
    "height": "int64",
    **dict.fromkeys(SPAN_COLUMNS, "int64[]"),
    "span_kinds": "string[]",
    **CONSTANTS,
}
LAYOUT = (*TYPES, "input_ids", "posterior", "cond_posteriors", "cond_patches")


def spans_of(row: Row, length: int) -> list[Span]:
    """Raises DataError unless they lie in order within `length` tokens, and fit their grids."""
    if len({len(row[column]) for column in SPAN_COLUMNS}) > 1:
        raise DataError(f"its span lists differ in length: {[len(row[column]) for column in SPAN_COLUMNS]}.")
    spans, reached = [], 0
    for kind, *numbers in zip(*(row[column] for column in SPAN_COLUMNS), strict=True):
        if kind not in KINDS[1:] or None in numbers:
            raise DataError(f"it has the unknown span {kind!r} {numbers}.")
        span = Span(kind, *map(int, numbers))
        slots, cells = span.stop - span.start, span.height * span.width
        if not reached <= span.start < span.stop <= length:
            raise DataError(f"its {kind} span [{span.start}, {span.stop}) overlaps another, or ends past {length}.")
        fits = 0 < cells <= slots if kind == "cond_vit" else slots == (cells if kind in IMAGES else 1)
        if kind != "cfg" and not fits:
            raise DataError(f"its {kind} span has {slots} tokens, but its grid is {span.height}x{span.width}.")
        spans.append(span)
        reached = span.stop
    return spans


def of_kind(spans: list[Span], kind: str) -> list[Span]:
    return [span for span in spans if span.kind == kind]
