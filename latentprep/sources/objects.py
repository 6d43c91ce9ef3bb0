"""A manifest's record, and the JSON objects that stand for one or for several."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from latentprep.schema.errors import SettingsError
from latentprep.sources.cells import filled, unprinted
from latentprep.sources.fields import Fields
from latentprep.sources.spans import HOW_TO_IGNORE


class Record(NamedTuple):
    where: str  # such as "Line 3"
    keys: tuple[str, ...] = ()
    values: Sequence[Any] = ()
    fault: str = ""


def from_object(where: str, item: Any) -> Record:
    if isinstance(item, dict):
        return Record(where, tuple(item), list(item.values()))
    return Record(where, fault='it is not an object such as {"path": "clip.mp4", "caption": "..."}')


def keyed_by_file(whole: dict[str, Any], fields: Fields) -> Iterator[Record]:
    fields.is_guessed = True
    fields.has_bare_texts = not any(map(_objects_in, whole.values()))
    return (record for name, value in whole.items() for record in about_one_file(name, value, fields))


def about_one_file(name: str, value: Any, fields: Fields) -> Iterator[Record]:
    """Reads what JSON says of a file that is named elsewhere: a caption, a list of them, an object, or objects."""
    for given in _objects_in(value) or [{fields.name_of("caption"): value}]:
        others = {key: cell for key, cell in given.items() if fields.role_of(key) != "path"}
        yield from_object(f"Entry {name[:200]!r}", {fields.name_of("path"): name} | others)


def with_parts_spread(record: Record, fields: Fields) -> Iterator[Record]:
    """Gives a record for each object in a cell such as "segments": [{"start": 1, "end": 2, "caption": "..."}]."""
    for key, value in zip(record.keys, record.values, strict=False):
        may_be_objects = isinstance(value, dict | list) or (isinstance(value, str) and value.startswith(("[{", "{")))
        if may_be_objects and (parts := _objects_in(unprinted(value))) and fields.windows.are_parts(key, parts[0]):
            whole = {name: cell for name, cell in zip(record.keys, record.values, strict=False) if name != key}
            yield from (from_object(record.where, each) for each in _merged(key, whole, parts, fields))
            return
    yield record


def _merged(key: str, whole: dict[str, Any], parts: list[dict[str, Any]], fields: Fields) -> Iterator[dict[str, Any]]:
    caption_key = next((name for name in whole if fields.is_caption(name) and filled(whole[name]) is not None), None)
    have_captions = any(fields.is_caption(name) for part in parts for name in part)
    # Beside a record's own caption, they may be a transcript, or boxes round things.
    if caption_key and (have_captions or "annotation" in key.lower()) and fields.windows.named.get("window") != key:
        raise SettingsError(
            f"a record has a caption, and windows of their own in {key!r}. To use those, set "
            f"`manifest: {{columns: {{window: {key}}}}}`. To use the whole file, set {HOW_TO_IGNORE.format(key)}."
        )
    captions = unprinted(whole[caption_key]) if caption_key else None
    in_step = isinstance(captions, list) and len(captions) == len(parts) > 1
    for number, part in enumerate(parts):
        # What a part says stands in place of what the whole says.
        roles = {"caption" if fields.is_caption(name) else fields.role_of(name) for name in part} - {None}
        own = whole | {caption_key: captions[number]} if caption_key and captions and in_step else whole
        yield {name: cell for name, cell in own.items() if fields.role_of(name) not in roles} | part


def _objects_in(value: Any) -> list[dict[str, Any]]:
    found = value if isinstance(value, list) else [value]
    is_objects = all(isinstance(each, dict) and all(isinstance(key, str) for key in each) for each in found)
    return found if is_objects else []
