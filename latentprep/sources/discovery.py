"""Where a folder's captions are: in one manifest, or beside the clips."""

import re
from itertools import chain
from posixpath import basename, dirname

from latentprep.config.reading import Reading
from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.samples import ManifestKeys, Notice
from latentprep.sources import fastvideo
from latentprep.sources.fields import NoManifest
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import Listing, Notices
from latentprep.sources.manifest import ManifestReader
from latentprep.sources.names import split_by_folder, suffix_of
from latentprep.sources.records import SUFFIXES
from latentprep.store.index import Stamped
from latentprep.store.scratch import Strings

_WELL_KNOWN = (*fastvideo.READERS, "metadata.csv", "metadata.jsonl", "metadata.parquet")
_MAX_TRIED = 20  # more files than this describe something else


def is_manifest_name(name: str) -> bool:
    return suffix_of(name) in SUFFIXES or basename(name).lower() in fastvideo.READERS


def is_well_known(name: str) -> bool:
    return basename(name).lower() in _WELL_KNOWN


def read_manifest(files: SourceFiles, name: str, settings: Reading, keys: ManifestKeys) -> Listing:
    return _read_all(files, {name: ""}, settings, keys)


def only_manifest(folder: SourceFiles) -> str:
    """Gives the location of the one manifest in a folder whose clips are under another root."""
    if len(found := _candidates(folder)) != 1:
        has = f"has several: {', '.join(found)}" if found else "has none"
        raise SettingsError(f"source: with manifest.root, give the manifest itself. {folder.root.url} {has}.")
    return folder.url_of(found[0])


def _read_all(files: SourceFiles, splits: dict[str, str], settings: Reading, keys: ManifestKeys) -> Listing:
    """Reads manifests into one listing. Each is given with its split, if it has one."""
    reader = ManifestReader(files, settings, keys)
    for name, split in splits.items():
        reader.split = split
        if read := fastvideo.READERS.get(basename(name).lower()):
            read(reader, name)
        else:
            reader.read(name, [reader.folder_of(name)])
    listing = reader.listing
    named = Strings(
        each.file_name for each in chain[Stamped | Notice](listing.files, listing.rejections, listing.excluded)
    )
    rest = (each for each in files.listed.media() if each not in named)
    if first := next(rest, None):
        detail = f"Files that it does not name were left out: {1 + sum(1 for _ in rest):,}, such as {first}."
        listing.warn(name, "not_in_manifest", detail)
    return listing


def find_manifest(files: SourceFiles, settings: Reading, keys: ManifestKeys, notices: Notices) -> Listing | None:
    """Reads the folder's manifest, if it has one. Files that look like one and are not used go in `notices`."""
    sidecar = files.listed.first_sidecar()
    found: dict[str, Listing | SettingsError] = {}
    for name in _candidates(files):
        try:
            found[name] = read_manifest(files, name, settings, keys)
        except SettingsError as error:
            found[name] = error
    has_caption_files = bool(found) and files.listed.has_caption_files()
    _drop_guesses(found, has_caption_files)
    _drop_bystanders(found, has_caption_files, notices)
    _drop_repeats(found)
    if not found:
        return None
    (name, listing), *others = found.items()
    advice = "Give the one to use as the source"
    splits = {name: split_by_folder(name) for name in found}
    if others and all(splits.values()) and len(set(map(dirname, found))) == len(found):
        listing = _read_all(files, splits, settings, keys)
    elif others:
        raise SettingsError(f"source: {files.root.url} has several manifests: {', '.join(found)}. {advice}.")
    if sidecar:
        raise SettingsError(
            f"source: {files.root.url} has captions both in {name} and in files such as {sidecar}. "
            "Give the manifest as the source, or set `manifest: {ignore: true}`."
        )
    if isinstance(listing, SettingsError):
        raise listing
    return listing


def _candidates(files: SourceFiles) -> list[str]:
    """Lists the files that may be manifests: those at the top or, if there are none, well-known names further down."""
    known, others = list[str](), list[str]()
    for name in filter(is_manifest_name, files.listed.apart_from_media([*SUFFIXES, ".txt"])):
        is_lock_file = name.startswith("~$")  # Excel's
        if re.fullmatch(r"\d{5,}_stats\.json", name):  # video2dataset's account of a shard
            continue
        if is_well_known(name):
            known.append(name)
        elif "/" not in name and suffix_of(name) != ".parquet" and not is_lock_file and len(others) <= _MAX_TRIED:
            others.append(name)
    return ([name for name in known if "/" not in name] or known) + (others if len(others) <= _MAX_TRIED else [])


def _drop_guesses(found: dict[str, Listing | SettingsError], has_caption_files: bool) -> None:
    """Sets aside the files that are only perhaps manifests, if anything else is meant to hold the captions."""
    guesses = {name: each for name, each in found.items() if isinstance(each, Listing) and each.is_guessed}
    has_rival = any(not isinstance(each, NoManifest) for name, each in found.items() if name not in guesses)
    for name, listing in guesses.items():
        if has_caption_files or has_rival:
            found[name] = NoManifest("The clips have other captions. To use it, give it as the source.")
        elif not (listing.samples or listing.has_excluded_files) and not is_well_known(name):
            found[name] = NoManifest("None of its entries is a clip with a caption.")
        elif listing.has_bare_texts and not re.search("cap|prompt|text|desc|label|anno|meta", name, re.IGNORECASE):
            found[name] = NoManifest("Its name does not say that it has captions. To use it, give it as the source.")


def _drop_bystanders(found: dict[str, Listing | SettingsError], has_sidecars: bool, notices: Notices) -> None:
    """Turns files that are no manifest into warnings, unless they seem meant for one. Those stop the run."""
    captioned = has_sidecars or any(isinstance(each, Listing) for each in found.values())
    for name, error in list(found.items()):
        if isinstance(error, SettingsError):
            unrelated = isinstance(error, NoManifest)
            if (captioned and (unrelated or not is_well_known(name))) or (
                unrelated and suffix_of(name) == ".json" and not is_well_known(name)
            ):
                notices.warn(name, "unused_table", f"It was not taken for a manifest. {found.pop(name)}")


def _drop_repeats(found: dict[str, Listing | SettingsError]) -> None:
    """Keeps one of FastVideo's listings that say the same. Its scripts leave all three side by side."""
    seen = []
    for name, listing in list(found.items()):
        if basename(name).lower() in fastvideo.READERS and isinstance(listing, Listing):
            in_any_order = sum(int(digest(sample.id, sample.caption.strip()), 16) for sample in listing.samples)
            content = in_any_order, {rejection.id for rejection in listing.rejections}
            if content in seen:
                del found[name]
            seen.append(content)
