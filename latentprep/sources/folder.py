"""A folder tree in which clip.txt holds the caption of clip.mp4."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from latentprep.schema.errors import Missing
from latentprep.schema.samples import Sample, sample_id
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing, decode_text
from latentprep.sources.names import Names, is_hidden, is_image, is_video, legible, stem_of, suffix_of
from latentprep.store.backend import THREADS, Backend, Entry
from latentprep.store.index import Index, Stamped


@dataclass(frozen=True, slots=True)
class _Caption(Stamped):
    text: str = ""
    fault: str = ""


def read_folder(root: Backend, files: dict[str, Entry], store: Backend) -> Listing:
    listing = Listing()
    clips, sidecars = _sort_files(files, listing)
    stems, taken = Names(sidecars), {stem_of(name) for name in clips} & sidecars.keys()
    stem_for: dict[str, str] = {}
    for name in clips:
        # Another spelling will do, unless that is another clip's.
        stem, found = stem_of(name), stems.find(stem_of(name))
        if found == [stem] or (len(found) == 1 and found[0] not in taken):
            stem_for[name] = found[0]
    for stem in sorted(sidecars.keys() - set(stem_for.values())):
        listing.warn(sidecars.pop(stem).key, "caption_without_clip", "No clip has this name, so it was not used.")
    captions = _read_captions(root, sidecars, store)
    for name in clips:
        if name not in stem_for:
            listing.reject(name, "no_caption", f"It has no caption. Write one in {stem_of(name)}.txt.")
        elif (caption := captions[stem_for[name]]).fault:
            listing.reject(name, "bad_caption", caption.fault)
        else:
            listing.add(Sample(sample_id(name), name, caption.text), {name: files[name].stamp})
    return listing


def _sort_files(files: dict[str, Entry], listing: Listing) -> tuple[list[str], dict[str, Entry]]:
    """Gives the clips' names, and the caption files by stem. Files that are neither are reported."""
    names = sorted(name for name in files if not is_hidden(name))
    sidecars = {stem_of(name): files[name] for name in names if suffix_of(name) == ".txt" and legible(name) == name}
    stills = _stills(names, Names(sidecars))
    clips: list[str] = []
    ignored: Counter[str] = Counter()
    for name in names:
        if not is_video(name) and name not in stills:
            ignored[suffix_of(legible(name))] += sidecars.get(stem_of(name)) is not files[name]
        elif legible(name) != name:
            listing.reject(legible(name), "bad_name", "Its name is not UTF-8, so a dataset cannot hold it. Rename it.")
        else:
            clips.append(name)
    for suffix, count in sorted((+ignored).items()):
        listing.warn(f"*{suffix}", "ignored_files", f"Neither samples nor their captions: {count} left out.")
    return clips, sidecars


def _stills(names: list[str], captioned: Names) -> set[str]:
    """An image named after a video is its thumbnail. Among videos, images count only if some have captions."""
    videos = {stem_of(name) for name in names if is_video(name)}
    images = {name for name in names if is_image(name) and stem_of(name) not in videos}
    return images if not videos or any(captioned.find(stem_of(name)) for name in images) else set()


def _read_captions(root: Backend, sidecars: dict[str, Entry], store: Backend) -> dict[str, _Caption]:
    """Gives the captions by stem. Only the files that changed since the last scan are read."""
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
    # The space round a caption comes from the editor, and would change the embedding.
    return _Caption(name, entry.stamp, text.strip())
