"""The text that a caption asks to be drawn, which is all that ByT5 is given.

The quirks are the model's own: single quotes do not count, and an inch mark pairs with the next quote. Training must
see what inference sees, so they are kept, and reported as warnings.
"""

import re
from collections.abc import Iterator

BYT5_MAX_TOKENS = 256
WARNINGS = ("whole_caption_quoted", "unbalanced_quotes", "ignored_quotes", "quotes_truncated")

_QUOTED = re.compile(r'"[^"\n]*"|“[^”\n]*”')
_IGNORED = re.compile(r"「[^「」]+」|『[^『』]+』|«[^«»]+»|＂[^＂]+＂|‘[^‘’]+’|(?<!\w)'\w[^'\n]*'(?!\w)")


def glyph_text(caption: str) -> str | None:
    """ByT5's input for a caption, or None if the caption quotes nothing."""
    quoted = dict.fromkeys(match[1:-1] for match in _QUOTED.findall(caption))
    return "".join(f'Text "{text}". ' for text in quoted) or None


def quote_spans(caption: str) -> list[tuple[int, int]]:
    return [match.span() for match in _QUOTED.finditer(caption)]


def quote_warnings(caption: str) -> Iterator[tuple[str, str]]:
    unquoted = _QUOTED.sub(" ", caption)
    if _QUOTED.fullmatch(caption.strip()):
        yield "whole_caption_quoted", "The whole caption is in quotes, so it is taken as text to draw. Remove them."
    if any(mark in unquoted for mark in '"“”'):
        yield "unbalanced_quotes", "A quote mark has no partner on its line, so ByT5 may get the wrong text. Pair it."
    if ignored := _IGNORED.search(unquoted):
        marks = f"{ignored[0][0]}...{ignored[0][-1]}"
        yield "ignored_quotes", f'The model ignores {marks}. Use "..." if this is text that shows in the clip.'
    if (size := len((glyph_text(caption) or "").encode())) >= BYT5_MAX_TOKENS:
        yield "quotes_truncated", f"The quoted text takes {size} bytes, and ByT5 reads only {BYT5_MAX_TOKENS - 1}."
