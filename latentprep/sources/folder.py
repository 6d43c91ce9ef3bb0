"""A folder tree in which clip.txt holds the caption of clip.mp4."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from posixpath import splitext

from latentprep.errors import Missing
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing, decode_text
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.index import Index, Stamped

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".flv", ".wmv", ".ogv", ".3gp", ".mxf"}
)


@dataclass(frozen=True, slots=True)
class _Caption(Stamped):
    text: str = ""
    fault: str = ""


def is_hidden(name: str) -> bool:
    """Like macOS's ._clip.mp4."""
    return name.startswith(".") or "/." in name


def is_clip(name: str) -> bool:
    return splitext(name)[1].lower() in VIDEO_SUFFIXES and not is_hidden(name)


def read_folder(root: Backend, files: dict[str, Entry], store: Backend) -> Listing:
    listing = Listing()
    clips, sidecars = _sort_files(files, listing)
    stems = {splitext(name)[0] for name in clips}
    for stem in sorted(sidecars.keys() - stems):
        listing.warn(sidecars.pop(stem).key, "caption_without_clip", "No clip has this name, so it was not used.")
    captions = _read_captions(root, sidecars, store)
    for name in clips:
        stem = splitext(name)[0]
        if stem not in captions:
            listing.reject(name, "no_caption", f"It has no caption. Write one in {stem}.txt.")
        elif captions[stem].fault:
            listing.reject(name, "bad_caption", captions[stem].fault)
        else:
            listing.add(name, files[name].stamp, captions[stem].text)
    return listing


def _sort_files(files: dict[str, Entry], listing: Listing) -> tuple[list[str], dict[str, Entry]]:
    """The clips' names, and the caption files by stem. What is neither is reported."""
    clips: list[str] = []
    sidecars: dict[str, Entry] = {}
    ignored: Counter[str] = Counter()
    for name in sorted(files):
        if is_hidden(name):
            continue
        legible = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        stem, suffix = splitext(legible)
        if is_clip(name) and legible != name:
            listing.reject(legible, "bad_name", "Its name is not UTF-8, so a dataset cannot hold it. Rename it.")
        elif is_clip(name):
            clips.append(name)
        elif suffix.lower() == ".txt" and legible == name:
            sidecars[stem] = files[name]
        else:
            ignored[suffix.lower()] += 1
    for suffix, count in sorted(ignored.items()):
        hint = " To use a manifest, give its path as the source." if suffix == ".jsonl" else ""
        listing.warn(f"*{suffix}", "ignored_files", f"Neither clips nor captions: {count} left out.{hint}")
    return clips, sidecars


def _read_captions(root: Backend, sidecars: dict[str, Entry], store: Backend) -> dict[str, _Caption]:
    """Only the files that changed since the last scan are read."""
    index = Index(store, "captions", _Caption)
    captions = {stem: known for stem, entry in sidecars.items() if (known := index.get(entry.key, entry.stamp))}
    unread = [stem for stem in sidecars if stem not in captions]
    with ThreadPoolExecutor(THREADS) as pool:
        captions.update(zip(unread, pool.map(lambda stem: _read_caption(root, sidecars[stem]), unread), strict=True))
    index.replace(captions.values())
    return captions


def _read_caption(root: Backend, entry: Entry) -> _Caption:
    name = entry.key
    if entry.size > MAX_CAPTION_BYTES:
        return _Caption(name, entry.stamp, fault=f"{name} is larger than {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    try:
        text = decode_text(root.read(name))
    except Missing:
        return _Caption(name, "", fault=f"{name} is a broken link, or was removed during the scan.")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # also UTF-16 with no byte-order mark
        return _Caption(name, entry.stamp, fault=f"{name} is not UTF-8 text. Save it as UTF-8.")
    # Line endings and the space round a caption come from the editor, and would change the embedding.
    return _Caption(name, entry.stamp, text.replace("\r\n", "\n").replace("\r", "\n").strip())
