"""`select`: which inputs are left out on purpose, and which are held out for validation."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from latentprep.config.reading import Part
from latentprep.schema.hashing import digest
from latentprep.schema.samples import TRAIN, VALIDATION, Notice, Sample, input_of
from latentprep.store.scratch import Scratch

_GLOB = re.compile(r"\*\*/|\*+|\?|\[!?[^\]]+\]|.", re.DOTALL)


def matching_glob(globs: Sequence[str], part: Part, file_name: str) -> str | None:
    """Gives the first glob that matches the file's name, with or without its source's, or one of its folders."""
    names = {_composed(name) for name in (file_name, file_name.removeprefix(part.prefix))}
    return next((glob for glob in globs if any(map(_compiled(glob).fullmatch, names))), None)


@cache
def _compiled(glob: str) -> re.Pattern[str]:
    """`*` stays within a folder, and `**` crosses any. A glob with no slash matches at any depth, as in .gitignore."""
    glob = _composed(glob).replace("\\", "/").removeprefix("./")
    anywhere = "" if "/" in glob.rstrip("/") else "(?:.*/)?"
    glob = glob.rstrip("/")
    # It may also be a plain name that has brackets.
    either = f"{''.join(map(_as_regex, _GLOB.findall(glob)))}|{re.escape(glob)}"
    return re.compile(f"{anywhere}/?(?:{either.removeprefix('/')})(?:/.*)?", re.DOTALL)


def _as_regex(token: str) -> str:
    if token.startswith("**"):
        return "(?:.*/)?" if token.endswith("/") else ".*"
    if len(token) > 2:
        negated, listed = token[1] == "!", token[1:-1].removeprefix("!")
        spans = re.findall(r"(.)(?:-(.))?", listed, re.DOTALL)
        choices = "".join("-".join(map(re.escape, sorted([low, high or low]))) for low, high in spans)
        return f"[{'^' * negated}{choices or '!'}]"
    return {"*": "[^/]*", "?": "[^/]"}.get(token, re.escape(token))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def within_limit(inputs: Iterable[Sample | Notice], limit: int) -> Callable[[Sample | Notice], bool]:
    """Picks the inputs whose names hash lowest. A higher limit thus keeps all that a lower one had."""
    db = Scratch("CREATE TABLE ranks (rank TEXT)")
    db.run_for_each("INSERT INTO ranks VALUES (?)", ((_rank(each),) for each in inputs))
    first_beyond: str | None = db.value("SELECT rank FROM ranks ORDER BY rank LIMIT 1 OFFSET ?", min(limit, 2**62))
    return lambda each: first_beyond is None or _rank(each) < first_beyond


def _rank(each: Sample | Notice) -> str:
    return digest("limit", *input_of(each))


def split_of(sample: Sample, part: Part) -> str:
    """A share is drawn from the file's content, so no name and no other file has a say in it."""
    holdout = part.select.holdout
    if sample.folder_split not in ("", TRAIN):
        return sample.folder_split
    if isinstance(holdout, tuple):
        return VALIDATION if matching_glob(holdout, part, sample.file_name) else TRAIN
    return VALIDATION if holdout and int(digest("split", _content_of(sample)), 16) < holdout * 16**32 else TRAIN


def _content_of(sample: Sample) -> str:
    if sample.imported:
        return sample.features["vae"]
    return sample.file_sha256 or next((each["sha256"] for each in sample.attachments), sample.own_caption)
