"""A JSON Lines manifest, with {"path": ..., "caption": ...} on each line."""

from collections import Counter
from io import StringIO
from posixpath import normpath

from pydantic import BaseModel, ValidationError

from latentprep.errors import SettingsError
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing, decode_text
from latentprep.store.backend import Backend, Entry

MAX_MANIFEST_BYTES = 2_000_000_000
_NO_CAPTION = (None,)


class _Line(BaseModel):
    path: str
    caption: str | list[str] | None = None


def read_manifest(root: Backend, manifest: str, files: dict[str, Entry]) -> Listing:
    listing = Listing()
    captions_seen: Counter[str] = Counter()
    for number, text in enumerate(StringIO(_read_text(root, manifest, files), newline=None), start=1):
        if not text.strip():
            continue
        try:
            line = _Line.model_validate_json(text)
        except ValidationError as error:
            problem = error.errors()[0]
            found = f"{problem['loc'][0]}: {problem['msg']}" if problem["loc"] else problem["msg"]
            advice = 'Write {"path": "clip.mp4", "caption": "..."} on each line.'
            listing.reject(manifest, "bad_line", f"Line {number}: {found}. {advice}", number)
            continue
        name = normpath(line.path).removeprefix(f"{root.url}/")
        captions = [line.caption] if isinstance(line.caption, str) else line.caption
        for caption in captions or _NO_CAPTION:
            index = captions_seen[name]
            captions_seen[name] += 1
            if name not in files:  # only what the listing found is ever opened, so no path leads outside
                detail = f"It is not among the files under {root.url}. Paths start at the manifest's folder."
                listing.reject(name, "missing", detail, index)
            elif caption is None:
                listing.reject(name, "no_caption", f'It has no "caption" in {manifest}. Add one.', index)
            elif len(caption.encode()) > MAX_CAPTION_BYTES:
                listing.reject(name, "bad_caption", f"Its caption is over {MAX_CAPTION_BYTES:,} bytes.", index)
            else:
                listing.add(name, files[name].stamp, caption, index)
    return listing


def _read_text(root: Backend, manifest: str, files: dict[str, Entry]) -> str:
    where = root.url_of(manifest)
    if manifest not in files:
        raise SettingsError(f"source: {where} does not exist.")
    if files[manifest].size > MAX_MANIFEST_BYTES:
        raise SettingsError(f"{where} is larger than {MAX_MANIFEST_BYTES:,} bytes. Split it into several datasets.")
    try:
        return decode_text(root.read(manifest))
    except UnicodeDecodeError as error:
        raise SettingsError(f"{where} is not UTF-8 text at byte {error.start}. Save it as UTF-8.") from None
