"""How a search sees text: as words, without regard to case or accents."""

import re
import unicodedata
from collections.abc import Iterator

# Thai, Lao, Myanmar, Khmer, Japanese and Chinese, which put no spaces between their words.
_UNSPACED = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\U00020000-\U0003ffff"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_LONGEST = 32  # characters. A longer word counts as several
_SPACED_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,{_LONGEST}}}|[{_EMOJI}]")
_ASCII_WORD = re.compile(rf"[a-z0-9]{{1,{_LONGEST}}}")  # the same where it applies, and twice as fast
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_NUMBER = re.compile("[0-9]+")


def folded(text: str) -> str:
    """Gives the form in which texts are compared, so that "cafe" finds "Café"."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


def words_in(text: str) -> set[str]:
    """Gives a text's words. In a script without spaces, each character and the one after it count as a word."""
    text = folded(text)
    if text.isascii():
        return set(_ASCII_WORD.findall(text))
    return {*_SPACED_WORD.findall(text), *_pairs(text)}


def _pairs(text: str) -> Iterator[str]:
    for run in _UNSPACED_RUN.findall(text):
        yield from (run[start : start + 2] for start in range(len(run)))


def natural_key(name: str) -> str:
    """Gives a key that sorts names as a file manager does, with "clip-2" before "Clip-10"."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), folded(name))
