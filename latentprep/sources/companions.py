"""Files that trainers, editors and file servers keep among the samples, and that are no samples themselves."""

import re
from collections.abc import Callable
from posixpath import basename, splitext

# Whatever is in these is a server's or an editor's copy, or has been deleted, even if it has a caption.
_KEPT_BY_OTHERS = re.compile(
    r"(?:^|/)(@eaDir|[#@]recycle|#snapshot|@Recently-Snapshot|\$RECYCLE\.BIN|RECYCLER|System Volume Information"
    r"|__MACOSX|Network Trash Folder|Adobe Premiere Pro (?:Video Previews|Auto-Save)|CacheClip|[^/]+\.lrdata)/",
    re.IGNORECASE,
)
_ROLES = (
    "masklabel|condlabel|mask|matte|alpha|depth|control|cond|canny|pose|reference|ref"
    "|thumb|thumbnail|preview|poster|fanart|cover|proxy"
)
_AFTER_A_STEM = re.compile(rf"(.+?)([-_. ](?:{_ROLES})(?:[-_]?\d+)?)", re.IGNORECASE)
_FOLDERS = re.compile(rf"(?:^|/)(_?(?:{_ROLES})s?|proxies|conditioning(?:_images)?)/[^/]+$", re.IGNORECASE)
_FOLDER_PICTURES = re.compile(r"(folder|cover|poster|fanart|thumbs?|albumart.*)\.(jpe?g|png)", re.IGNORECASE)


def folder_of_others(name: str) -> str | None:
    """Names the folder of another program's that a file is in, as a pattern."""
    return f"{found[1]}/*" if "/" in name and (found := _KEPT_BY_OTHERS.search(name)) else None


def companions_folder(name: str) -> str | None:
    """Names a file's folder, as a pattern, if that is called like one of masks or references."""
    return f"{found[1]}/*" if (found := _FOLDERS.search(name)) else None


def companion_pattern(name: str, is_sample: Callable[[str], bool], has_namesake: Callable[[str], bool]) -> str | None:
    """Says which kind of companion a picture or video without a caption is, if it is one.

    `is_sample` is asked about a stem with its folders, and `has_namesake` about a stem without them.
    """
    stem, suffix = splitext(name)
    if (found := _AFTER_A_STEM.fullmatch(stem)) and is_sample(found[1]):  # a-masklabel.png
        return f"*{re.sub(r'[-_]?[0-9]+$', '', found[2]).lower()}{suffix.lower()}"
    if (folder := companions_folder(name)) and has_namesake(basename(stem)):  # masks/a.png
        return folder
    return basename(name) if _FOLDER_PICTURES.fullmatch(basename(name)) else None
