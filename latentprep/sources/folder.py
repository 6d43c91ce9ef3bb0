"""A folder tree in which a file beside each clip, such as clip.txt, holds its caption."""

from collections import Counter
from functools import cache
from posixpath import basename, dirname, join

from latentprep.config.reading import Reading
from latentprep.schema.samples import TRAIN, ManifestKeys
from latentprep.sources.captions import Sidecar, read_captions
from latentprep.sources.companions import companion_pattern, companions_folder
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import Listing
from latentprep.sources.manifest import ManifestReader
from latentprep.sources.names import (
    Names,
    is_hidden,
    is_image,
    is_video,
    legible,
    split_by_folder,
    split_folder,
    suffix_of,
)
from latentprep.store.backend import Backend
from latentprep.store.scratch import Scratch, Strings
from latentprep.store.walking import Links

_MEDIA = "inside AND kind IN ('video', 'image')"
_TEXT = "name IN (SELECT name FROM sidecars WHERE sidecars.stem = files.stem AND suffix != '.json')"
_JSON = "kind = 'other' AND suffix = '.json'"
_IS_USED = "name IN (SELECT sidecar FROM clips WHERE sidecar NOTNULL UNION SELECT about FROM clips WHERE about NOTNULL)"


def read_folder(files: SourceFiles, settings: Reading, keys: ManifestKeys, store: Backend, source: str) -> Listing:
    # The dataset file's names for a path and a caption are a manifest's, and not those of each clip's own JSON.
    own_columns = settings.manifest.columns.model_copy(update={"path": None, "caption": None})
    manifest = settings.manifest.model_copy(update={"columns": own_columns, "path": None})
    reader = ManifestReader(files, settings.model_copy(update={"manifest": manifest}), keys)
    db, listing = files.listed.db, reader.listing
    _find_clips(db)
    _pair(db)
    _pair_by_key(db, "sidecar", _TEXT)
    left_out = _drop_what_is_no_sample(db, has_default=settings.captions.default is not None)
    _pair_by_key(db, "sidecar", _JSON)
    if listing.columns.wanted:
        _pair_with_columns(db)
    # Plain folders were always read as one, so only those of shards are splits.
    held_out = _held_out_folder(db)
    has_splits = bool(held_out) and _has_shards(db)
    listing.unused_split = "" if has_splits else held_out
    _report(db, left_out, listing)
    _report_links(files.root.links, listing)
    used = f"SELECT name, stamp, size FROM files WHERE inside AND {_IS_USED}"
    texts = read_captions(files, (Sidecar(*row) for row in db.rows(used)), store, source)
    for name, sidecar, about in db.rows("SELECT name, sidecar, about FROM clips WHERE legible ORDER BY rowid"):
        reader.split = split_by_folder(name) if has_splits else ""
        caption, columns = (texts[each] if each else None for each in (sidecar, about))
        if faulty := next((each for each in (caption, columns) if each and each.fault), None):
            listing.reject(name, "bad_caption", faulty.fault)
            listing.lasting &= bool(faulty.stamp)
        elif caption and suffix_of(sidecar) == ".json":
            reader.add_sidecar(name, sidecar, caption.text)
        else:
            reader.add_clip(name, caption.text if caption else None, columns.text if columns else "", about)
    return listing


def _has_shards(db: Scratch) -> bool:
    return bool(db.value("SELECT 1 FROM files WHERE kind = 'shard'"))


def _held_out_folder(db: Scratch) -> str:
    """Names a folder such as validation/, if there is also one such as train/."""
    firsts = dict[bool, str]()  # by whether it is for training
    # One file of each folder: rtrim takes off all that follows the last slash.
    for (name,) in db.rows("SELECT min(name) FROM clips GROUP BY rtrim(name, replace(name, '/', ''))"):
        if split := split_by_folder(name):
            firsts.setdefault(split == TRAIN, split_folder(name))
    return firsts[False] if len(firsts) == 2 else ""


def _pair_with_columns(db: Scratch) -> None:
    """Gives each clip the JSON file of its name, which video2dataset writes beside the caption."""
    for own in ("name", "stem"):
        found = f"SELECT name FROM files WHERE stem = clips.{own} AND suffix = '.json' AND inside AND legible"
        db.run(f"UPDATE clips SET about = ({found}) WHERE about IS NULL")
    _pair_by_key(db, "about", _JSON)


def _find_clips(db: Scratch) -> None:
    """Makes the tables of videos and images, in the order of their names, and of the files that may caption them."""
    db.run("DROP TABLE IF EXISTS clips")
    db.run("DROP TABLE IF EXISTS sidecars")
    db.run("CREATE TABLE clips (name TEXT, stem TEXT, kind, legible, sidecar TEXT, about TEXT)")
    db.run(f"INSERT INTO clips SELECT name, stem, kind, legible, NULL, NULL FROM files WHERE {_MEDIA} ORDER BY name")
    db.run("CREATE INDEX clips_by_stem ON clips (stem, kind)")
    # Of the files with one stem, the last counts: clip.txt over clip.TXT, and that over clip.caption and clip.json.
    db.run("CREATE TABLE sidecars (stem TEXT PRIMARY KEY, name TEXT, suffix, stamp, size) WITHOUT ROWID")
    db.run("""
        INSERT OR REPLACE INTO sidecars SELECT stem, name, suffix, stamp, size FROM files
        WHERE inside AND legible AND (kind = 'text' OR kind = 'other' AND suffix = '.json')
        ORDER BY suffix = '.txt', kind = 'text', name""")


def _pair(db: Scratch) -> None:
    """Gives each clip the text file of its stem, or of its whole name, or one that is spelt otherwise."""
    texts = "FROM sidecars WHERE suffix != '.json'"
    for own in ("stem", "name"):
        db.run(f"UPDATE clips SET sidecar = (SELECT name {texts} AND stem = clips.{own}) WHERE sidecar IS NULL")
    stems = Names(lambda _: False, lambda: (stem for (stem,) in db.rows(f"SELECT stem {texts}")))
    for number, name, stem in db.rows("SELECT rowid, name, stem FROM clips WHERE sidecar IS NULL AND legible"):
        found = stems.find(stem) or stems.find(name)
        # Another spelling will do, unless that is another clip's.
        if len(found) == 1 and not _is_taken(db, found[0]):
            db.run(f"UPDATE clips SET sidecar = (SELECT name {texts} AND stem = ?) WHERE rowid = ?", found[0], number)


def _pair_by_key(db: Scratch, column: str, of_kind: str) -> None:
    """In a shard, a sample's members share their name up to its first dot: 01.video.mp4 and 01.caption.txt."""
    if not _has_shards(db):
        return
    of_key = "(stem = ?1 OR stem > ?1 || '.' AND stem < ?1 || '/')"
    for number, name in db.rows(f"SELECT rowid, name FROM clips WHERE {column} IS NULL AND name LIKE '%.tar/%'"):
        key = join(dirname(name), basename(name).partition(".")[0])
        texts = [text for (text,) in db.rows(f"SELECT name FROM files WHERE {of_key} AND {of_kind}", key)]
        if len(texts) == 1 and db.value(f"SELECT count(*) FROM clips WHERE {of_key}", key) == 1:
            db.run(f"UPDATE clips SET {column} = ? WHERE rowid = ?", texts[0], number)


def _pair_with_json(db: Scratch) -> None:
    for own in ("name", "stem"):
        db.run(f"UPDATE clips SET sidecar = (SELECT name FROM sidecars WHERE stem = clips.{own}) WHERE sidecar IS NULL")


def _is_taken(db: Scratch, stem: str) -> bool:
    return bool(db.value(f"SELECT 1 FROM files WHERE (stem = ?1 OR name = ?1) AND {_MEDIA}", stem))


def _drop_what_is_no_sample(db: Scratch, has_default: bool) -> Counter[str]:
    """Counts by pattern the companions that it drops. Thumbnails and stray images are left to be counted by suffix."""
    # An image named after a video is its thumbnail, unless it has a caption under its whole name.
    videos = "SELECT stem FROM clips WHERE kind = 'video' UNION SELECT name FROM clips WHERE kind = 'video'"
    is_namesake = f"kind = 'image' AND stem IN ({videos})"
    own = "SELECT name FROM sidecars WHERE stem = clips.name AND suffix != '.json'"
    db.run(f"UPDATE clips SET sidecar = ({own}) WHERE {is_namesake}")
    db.run(f"DELETE FROM clips WHERE sidecar IS NULL AND {is_namesake}")
    if not db.value("SELECT 1 FROM clips WHERE sidecar IS NOT NULL"):  # beside text files, JSON is mostly notes
        _pair_with_json(db)
    # Among videos, images count only if some have captions, or all get one.
    if not has_default and not db.value("SELECT 1 FROM clips WHERE kind = 'image' AND sidecar IS NOT NULL"):
        db.run("DELETE FROM clips WHERE kind = 'image' AND EXISTS (SELECT 1 FROM clips WHERE kind = 'video')")
    _pair_with_json(db)

    @cache
    def captioned_stems() -> Strings:
        clips = db.rows("SELECT name, stem, sidecar FROM clips WHERE sidecar IS NOT NULL OR ?", has_default)
        return Strings(basename(stem) for name, stem, sidecar in clips if sidecar or not companions_folder(name))

    left_out = Counter[str]()
    for number, name in db.rows("SELECT rowid, name FROM clips WHERE sidecar IS NULL"):
        if pattern := companion_pattern(name, lambda other: _is_taken(db, other), lambda s: s in captioned_stems()):
            left_out[pattern] += 1
            db.run("UPDATE files SET kind = 'companion' WHERE name = ?", name)
            db.run("DELETE FROM clips WHERE rowid = ?", number)
    return left_out


def _report(db: Scratch, companions: Counter[str], listing: Listing) -> None:
    for (name,) in db.rows("SELECT name FROM clips WHERE NOT legible"):
        listing.reject(name, "bad_name", "Its name is not UTF-8, so a dataset cannot hold it. Rename it.")
    is_orphan = "name IN (SELECT name FROM sidecars WHERE suffix != '.json')"
    ignored = f"""
        SELECT suffix, count(*) FROM files
        WHERE inside AND kind IN ('video', 'image', 'text', 'other')
            AND name NOT IN (SELECT name FROM clips) AND NOT {_IS_USED} AND NOT {is_orphan}
        GROUP BY suffix ORDER BY suffix"""
    for suffix, count in db.rows(ignored):
        listing.warn(f"*{suffix}", "ignored_files", f"Neither samples nor their captions: {count} left out.")
    companions.update(dict(db.rows("SELECT suffix, count(*) FROM files WHERE inside AND kind = 'aside' GROUP BY 1")))
    for pattern, count in sorted(companions.items()):
        listing.warn(pattern, "ignored_files", f"Kept beside the samples by another program: {count} left out.")
    for name, stem in db.rows(f"SELECT name, stem FROM sidecars WHERE suffix != '.json' AND NOT {_IS_USED}"):
        detail = "Its clip has another caption file" if _is_taken(db, stem) else "No clip has this name"
        listing.warn(name, "caption_without_clip", f"{detail}, so it was not used.")


def _report_links(links: Links, listing: Listing) -> None:
    for link, folder in sorted(links.repeated.items()):
        if not is_hidden(link):
            detail = f"It is another way to {legible(folder) or 'the source itself'}, whose files are read once."
            listing.warn(legible(link), "repeated_folder", detail)
    for link in sorted(links.dead):
        if not (is_hidden(link) or is_video(link) or is_image(link)):  # those are rejected as missing
            listing.warn(legible(link), "dead_link", "It is a link to nothing, or to itself.")
