"""Where a folder's captions are: in one manifest, or beside the clips."""

from posixpath import basename, dirname

from latentprep.config.dataset_file import Manifest
from latentprep.schema.errors import SettingsError
from latentprep.schema.samples import ManifestKeys
from latentprep.sources import fastvideo
from latentprep.sources.fields import NoManifest
from latentprep.sources.files import SourceFiles
from latentprep.sources.listing import Listing
from latentprep.sources.manifest import ManifestReader
from latentprep.sources.names import is_hidden, is_image, is_video, legible, stem_of, suffix_of
from latentprep.sources.records import SUFFIXES

_WELL_KNOWN = (*fastvideo.READERS, "metadata.csv", "metadata.jsonl", "metadata.parquet")
_MAX_TRIED = 20  # more files than this describe something else


def is_manifest_name(name: str) -> bool:
    return suffix_of(name) in SUFFIXES or basename(name).lower() in fastvideo.READERS


def is_well_known(name: str) -> bool:
    return basename(name).lower() in _WELL_KNOWN


def read_manifest(files: SourceFiles, name: str, settings: Manifest, keys: ManifestKeys) -> Listing:
    reader = ManifestReader(files, settings.columns, keys)
    if read := fastvideo.READERS.get(basename(name).lower()):
        read(reader, name)
    else:
        reader.read(name, [dirname(name)])
    listing = reader.listing
    named = listing.stamps.keys() | {rejection.file_name for rejection in listing.rejections}
    if rest := [each for each in files.inside if each not in named and (is_video(each) or is_image(each))]:
        detail = f"Files that it does not name were left out: {len(rest):,}, such as {legible(min(rest))}."
        listing.warn(name, "not_in_manifest", detail)
    return listing


def find_manifest(files: SourceFiles, settings: Manifest, keys: ManifestKeys, notices: Listing) -> Listing | None:
    """Reads the folder's manifest, if it has one. Files that look like one and are not used go in `notices`."""
    stems = {stem_of(name) for name in files.inside if is_video(name) or is_image(name)}
    sidecar = next((name for name in files.inside if suffix_of(name) == ".txt" and stem_of(name) in stems), None)
    found: dict[str, Listing | SettingsError] = {}
    for name in _candidates(files, stems):
        try:
            found[name] = read_manifest(files, name, settings, keys)
        except SettingsError as error:
            found[name] = error
    _drop_bystanders(found, sidecar is not None, notices)
    _drop_repeats(found)
    if not found:
        return None
    (name, listing), *others = found.items()
    advice = "Give the one to use as the source"
    if others:
        raise SettingsError(f"source: {files.root.url} has several manifests: {', '.join(found)}. {advice}.")
    if sidecar:
        raise SettingsError(
            f"source: {files.root.url} has captions both in {name} and in files such as {legible(sidecar)}. "
            "Give the manifest as the source, or set `manifest: {ignore: true}`."
        )
    if isinstance(listing, SettingsError):
        raise listing
    return listing


def _candidates(files: SourceFiles, stems: set[str]) -> list[str]:
    """Lists the files that may be manifests: those at the top or, if there are none, well-known names further down."""
    names = sorted(
        name
        for name in files.inside
        if is_manifest_name(name) and not is_hidden(name) and legible(name) == name and stem_of(name) not in stems
        if not basename(name).startswith("~$")  # Excel's lock file
    )
    known = [name for name in names if is_well_known(name)]
    others = [name for name in names if "/" not in name and not is_well_known(name) and suffix_of(name) != ".parquet"]
    return ([name for name in known if "/" not in name] or known) + (others if len(others) <= _MAX_TRIED else [])


def _drop_bystanders(found: dict[str, Listing | SettingsError], has_sidecars: bool, notices: Listing) -> None:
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
            content = {(s.id, s.caption.strip()) for s in listing.samples}, {r.id for r in listing.rejections}
            if content in seen:
                del found[name]
            seen.append(content)
