"""A folder tree in which clip.txt holds the caption of clip.mp4."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentprep.schema.errors import Missing
from latentprep.schema.samples import Sample, sample_id
from latentprep.sources.file_table import FileTable
from latentprep.sources.listing import MAX_CAPTION_BYTES, Listing, decode_text
from latentprep.sources.names import Names, stem_of
from latentprep.store.backend import THREADS, Backend
from latentprep.store.index import GrowingIndex, Stamped
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Keyed, Scratch, Spool


@dataclass(frozen=True, slots=True)
class Caption(Stamped):
    """What a caption file holds, or why it cannot be used."""

    text: str = ""
    fault: str = ""


@dataclass(frozen=True, slots=True)
class _Sidecar(Stamped):
    size: int


def read_folder(root: Backend, files: FileTable, store: Backend) -> Listing:
    listing, db = Listing(), files.db
    stems = _find_sidecars(db)
    _find_clips(db, stems, listing)
    _pair(db, stems, listing)
    used = "SELECT name, stamp, size FROM sidecars WHERE stem IN (SELECT sidecar FROM clips)"
    captions = _read_captions(root, (_Sidecar(*row) for row in db.rows(used)), store)
    paired = "SELECT clips.name, clips.stamp, sidecars.name FROM clips LEFT JOIN sidecars ON sidecars.stem = sidecar"
    for name, stamp, sidecar in db.rows(f"{paired} ORDER BY clips.rowid"):
        if sidecar is None:
            listing.reject(name, "no_caption", f"It has no caption. Write one in {stem_of(name)}.txt.")
        elif (caption := captions[sidecar]).fault:
            listing.reject(name, "bad_caption", caption.fault)
            listing.lasting &= bool(caption.stamp)
        else:
            listing.add(Sample(sample_id(name), name, caption.text), {name: stamp})
    return listing


def _find_sidecars(db: Scratch) -> Names:
    """Makes the table of caption files, and gives their stems. Of clip.TXT and clip.txt, the second counts."""
    db.run("CREATE TABLE sidecars (stem TEXT PRIMARY KEY, name, stamp, size) WITHOUT ROWID")
    db.run("""
        INSERT OR REPLACE INTO sidecars
        SELECT stem, name, stamp, size FROM files WHERE inside AND legible AND kind = 'text' ORDER BY name""")
    return Names(
        lambda stem: bool(db.value("SELECT 1 FROM sidecars WHERE stem = ?", stem)),
        lambda: (stem for (stem,) in db.rows("SELECT stem FROM sidecars")),
    )


def _find_clips(db: Scratch, captioned: Names, listing: Listing) -> None:
    """Makes the table of clips, in the order of their names. Files that are neither clips nor captions are reported."""
    # An image named after a video is its thumbnail. Among videos, images count only if some have captions.
    is_still = "kind = 'image' AND stem NOT IN (SELECT stem FROM files WHERE inside AND kind = 'video')"
    has_videos = db.value("SELECT 1 FROM files WHERE inside AND kind = 'video'")
    stills = db.rows(f"SELECT stem FROM files WHERE inside AND {is_still}")
    takes_stills = not has_videos or any(captioned.find(stem) for (stem,) in stills)
    is_clip = f"(kind = 'video' OR {is_still})" if takes_stills else "kind = 'video'"

    db.run("CREATE TABLE clips (name, stem TEXT, stamp, sidecar TEXT)")
    db.run(f"""
        INSERT INTO clips
        SELECT name, stem, stamp, (SELECT stem FROM sidecars WHERE sidecars.stem = files.stem)
        FROM files WHERE inside AND legible AND {is_clip} ORDER BY name""")
    for (name,) in db.rows(f"SELECT name FROM files WHERE inside AND NOT legible AND {is_clip} ORDER BY +name"):
        listing.reject(name, "bad_name", "Its name is not UTF-8, so a dataset cannot hold it. Rename it.")
    ignored = f"""
        SELECT suffix, count(*) FROM files
        WHERE inside AND kind != 'hidden' AND NOT {is_clip}
            AND NOT EXISTS (SELECT 1 FROM sidecars WHERE sidecars.stem = files.stem AND sidecars.name = files.name)
        GROUP BY suffix ORDER BY suffix"""
    for suffix, count in db.rows(ignored):
        listing.warn(f"*{suffix}", "ignored_files", f"Neither samples nor their captions: {count} left out.")


def _pair(db: Scratch, stems: Names, listing: Listing) -> None:
    """Gives a clip without a caption file of its own one that is spelt otherwise, unless that is another clip's."""
    db.run("CREATE INDEX clips_by_stem ON clips (stem)")
    for number, stem in db.rows("SELECT rowid, stem FROM clips WHERE sidecar IS NULL"):
        found = stems.find(stem)
        if len(found) == 1 and not db.value("SELECT 1 FROM clips WHERE stem = ?", found[0]):
            db.run("UPDATE clips SET sidecar = ? WHERE rowid = ?", found[0], number)
    unused = "SELECT name FROM sidecars WHERE stem NOT IN (SELECT sidecar FROM clips WHERE sidecar IS NOT NULL)"
    for (name,) in db.rows(f"{unused} ORDER BY stem"):
        listing.warn(name, "caption_without_clip", "No clip has this name, so it was not used.")


def _read_captions(root: Backend, sidecars: Iterator[_Sidecar], store: Backend) -> Keyed[Caption]:
    """Gives the captions by their files' names. Only the files that changed since the last scan are read."""
    index, unread = GrowingIndex(store, "captions", Caption), Spool(_Sidecar)

    def known() -> Iterator[Caption]:
        for sidecar in sidecars:
            if caption := index.get(sidecar.file_name, sidecar.stamp):
                yield caption
            else:
                unread.append(sidecar)

    captions = Keyed(Caption, known())
    if unread or index.pieces or len(captions) != len(index.known):
        with index.growing("scan") as remember:
            for caption in ahead(lambda sidecar: _read_caption(root, sidecar), unread, THREADS, waiting=4 * THREADS):
                remember(caption)
                captions.update([caption])
        index.write(captions)
    return captions


def _read_caption(root: Backend, sidecar: _Sidecar) -> Caption:
    name, stamp = sidecar.file_name, sidecar.stamp
    if sidecar.size > MAX_CAPTION_BYTES:
        return Caption(name, stamp, fault=f"{name} is larger than {MAX_CAPTION_BYTES:,} bytes. Shorten it.")
    try:
        text = decode_text(root.read(name))
    except Missing:
        return Caption(name, "", fault=f"{name} is a broken link, or was removed during the scan.")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # also UTF-16 with no byte-order mark
        return Caption(name, stamp, fault=f"{name} is not UTF-8 text. Save it as UTF-8.")
    # The space round a caption comes from the editor, and would change the embedding.
    return Caption(name, stamp, text.strip())
