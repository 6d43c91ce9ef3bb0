"""The gallery, and a sample's own page. They open no video, and read no tensor."""

import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import HTTPException

from latentprep.recipes import get_recipe
from latentprep.recipes.recipe import Recipe
from latentprep.schema.samples import Notice, Sample
from latentprep.store import thumbnails
from latentprep.store.backend import THREADS
from latentprep.store.parallel import ahead
from latentprep.store.search import Search, input_key
from latentprep.store.tables import RangedTable
from latentprep_plugins.paging import Paging
from latentprep_plugins.rendering import shortened
from latentprep_plugins.shapes import shapes_of
from latentprep_plugins.shown import Shown

PER_PAGE = 24
_CAPTION_ON_A_CARD = 1000  # characters
_MOST_WORDS = 12  # of a search. A whole caption may be pasted in, and each word takes a request
_REJECTIONS_SHOWN = 5


class Picture(NamedTuple):
    """The images are data URLs, so that no route has to serve any."""

    url: str
    frames: int  # side by side in it


class Card(NamedTuple):
    sample: Sample
    pictures: list[Picture | None]
    caption: list[tuple[str, bool]]  # each piece, and whether it is quoted
    details: dict[str, str]
    shapes: dict[str, list[int] | None]


def facts(shown: Shown, text: str, filters: dict[str, str], number: int) -> dict[str, Any]:
    longest_words = sorted(text.split(), key=len, reverse=True)[:_MOST_WORDS]

    def find(search: Search) -> tuple[dict[str, dict[str, int]], Paging, list[int]]:
        if unknown := [kind for kind, value in filters.items() if value not in search.filters.get(kind, ())]:
            raise HTTPException(404, f"Version {shown.version.number} has no such {unknown[0]}.")
        rows = search.find(" ".join(longest_words), filters)
        paging = Paging(number, len(rows), PER_PAGE)
        return search.filters, paging, rows[paging.start : paging.stop].tolist()

    choices, paging, rows = shown.searching(find)
    samples = RangedTable(shown.store, shown.version.samples).pick(Sample, rows)
    facts = {"choices": choices, "paging": paging, "query": {"q": text, **filters}, "rejected": 0}
    if text:  # whoever looks for a clip that has no row wants to know why
        rejected = shown.notices().matching(text, kind="rejection")
        facts |= {"rejected": len(rejected), "first_rejected": rejected.slice(0, _REJECTIONS_SHOWN).to_pylist()}
    return facts | {"cards": list(ahead(lambda sample: _card(shown, sample, is_alone=False), samples, THREADS))}


def sample_facts(shown: Shown, sample_id: str | None) -> dict[str, Any]:
    """Without an id it gives the first sample."""
    if (found := shown.searching(lambda search: search.locate(sample_id))) is None:
        raise HTTPException(404, f"Version {shown.version.number} has no sample {sample_id}.")
    (sample,) = RangedTable(shown.store, shown.version.samples).pick(Sample, [found.row])
    of_its_file = shown.notices().matching(kind="warning", file_name=sample.file_name).drop_columns("kind")
    warnings = (Notice(**cells) for cells in of_its_file.to_pylist())
    return {
        "card": _card(shown, sample, is_alone=True),
        "kept": _in_words(sample.kept),
        "warnings": [warning for warning in warnings if input_key(warning) == input_key(sample)],
        "previous": found.previous,
        "following": found.following,
    }


def _card(shown: Shown, sample: Sample, is_alone: bool) -> Card:
    """A card that is alone on its page has the whole caption, and a film in place of the three frames."""
    recipe = get_recipe(shown.version.columns.recipe)

    def picture(slot: str) -> Picture | None:
        if (found := thumbnails.read(shown.store, sample.features[slot])) is None:
            return None
        in_strip = min(max(sample.num_frames, 1), 3)
        jpeg, frames = (found.film, found.film_frames or in_strip) if is_alone else (found.strip, in_strip)
        return Picture(f"data:image/jpeg;base64,{b64encode(jpeg).decode()}", frames)

    caption, details = sample.caption, _in_words(sample.details)
    details.pop("path", None)  # the card's title
    if not is_alone:
        caption = shortened(caption, _CAPTION_ON_A_CARD)
        details = {key: shortened(value, _CAPTION_ON_A_CARD) for key, value in details.items()}
    pictures = [picture(slot) for slot in recipe.pictured(sample.features)]
    return Card(sample, pictures, list(_pieces(recipe, caption)), details, shapes_of(shown, sample))


def _in_words(record: str) -> dict[str, str]:
    """Gives the values of a JSON object as text, less the empty ones."""
    values = {key: value for key, value in json.loads(record or "{}").items() if value not in (None, "", [])}
    return {key: ", ".join(map(str, each)) if isinstance(each, list) else str(each) for key, each in values.items()}


def _pieces(recipe: Recipe, caption: str) -> Iterator[tuple[str, bool]]:
    done = 0
    for start, end in sorted(span for step in recipe.caption_steps for span in step.spans(caption)):
        yield from [(caption[done:start], False), (caption[start:end], True)]
        done = end
    yield caption[done:], False
