"""Warnings about rows that will be made, but are perhaps not the rows that were meant."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pkgutil import resolve_name

from latentprep.encoders.files import FP8_WARNING
from latentprep.encoders.spec import EncoderSpec, SoundInput, TextInput
from latentprep.media.windows import inside_bars
from latentprep.pipeline.artifacts import Settings
from latentprep.schema.columns import TokenShape
from latentprep.schema.hashing import digest
from latentprep.schema.samples import TRAIN, VALIDATION, Notice, Sample
from latentprep.store.backend import Backend
from latentprep.store.index import Index, Stamped
from latentprep.store.scratch import Keyed, Scratch, Spool

FOUND_BY_PLAN = ("enlarged", "duplicate", "caption_truncated", "no_sound", "fp8", "empty_split")
MAX_ENLARGEMENT = 1.5
_CLOSING_TOKENS = 64  # ample for whatever a chat template puts after the caption
_COUNTED_AT_ONCE = 20_000  # captions, for one load of the tokenizer

# Inputs whose content comes more than once: each with the first file that has it, and whether the input is a repeat.
_DUPLICATES = """
    SELECT id, file_name, line,
        first_value(file_name) OVER (PARTITION BY content ORDER BY file_name, rowid),
        row_number() OVER (PARTITION BY content, file_name, row ORDER BY rowid) > 1
    FROM inputs WHERE content IN (SELECT content FROM inputs GROUP BY content HAVING count(*) > 1)
    ORDER BY file_name, rowid"""


class PlanWarnings:
    """Is shown each input's first sample, and so gives one warning for an input, however many windows it has."""

    def __init__(self, settings: Settings, store: Backend) -> None:
        origins = [settings.checkpoint.origin_of(name) for name in settings.checkpoint.in_fp8]
        self._found = [Notice("", origin.name, "fp8", FP8_WARNING) for origin in origins]
        self._needs_sound = any(isinstance(spec.reads, SoundInput) for spec in settings.dataset.recipe.encoders)
        self._db = Scratch("CREATE TABLE inputs (id, file_name TEXT, line, content, row)")
        self._lengths = [
            _LongCaptions(settings, store, spec, spec.reads.token_counter, shape.max_tokens)
            for spec in settings.dataset.recipe.encoders
            if isinstance(spec.reads, TextInput) and spec.reads.token_counter
            if isinstance(shape := settings.columns.shapes.get(spec.outputs[0].column), TokenShape)
        ]

    def look_at(self, sample: Sample) -> None:
        if sample.imported:
            return
        self._found += _enlarged(sample)
        if self._needs_sound and sample.file_duration and not sample.file_has_sound:
            self._found.append(sample.notice("no_sound", "It has no audio track, so it is given silence."))
        # With details, one file rightly serves many samples.
        content = _short(sample.file_sha256 or sample.file_name, sample.details and sample.caption)
        row = _short(repr(float(sample.start)), sample.caption, sample.details)
        self._db.run(
            "INSERT INTO inputs VALUES (?, ?, ?, ?, ?)", sample.id, sample.file_name, sample.line, content, row
        )
        for lengths in self._lengths:
            lengths.look_at(sample)

    def found(self) -> list[Notice]:
        return [*self._found, *self._duplicates(), *(each for long in self._lengths for each in long.truncated())]

    def _duplicates(self) -> Iterator[Notice]:
        for identity, name, line, original, is_repeat in self._db.rows(_DUPLICATES):
            sample = Sample(identity, name, "", line=line)
            if original != name:
                yield sample.notice("duplicate", f"It is a copy of {original}, so training sees it twice. Remove one.")
            elif is_repeat:
                yield sample.notice("duplicate", "It is listed again with the same caption. Remove one.")


def empty_holdout(settings: Settings, splits: Mapping[str, int]) -> Iterator[Notice]:
    """Each file is drawn by itself, so a small dataset may have none on one side."""
    if splits and any(part.select.holdout for part in settings.dataset.parts):
        advice = "Change the share, or name files by globs, which start inside the source's folder."
        for split in (split for split in (TRAIN, VALIDATION) if split not in splits):
            yield Notice("", "select.holdout", "empty_split", f"No file falls in the split {split}. {advice}")


def _short(*texts: str) -> bytes:
    return hashlib.sha256("\0".join(texts).encode()).digest()[:16]


def _enlarged(s: Sample) -> Iterator[Notice]:
    *_, width, height = inside_bars(s.crop, s.file_width, s.file_height)
    if s.num_frames and (factor := max(s.width / width, s.height / height)) > MAX_ENLARGEMENT:
        sizes = f"{width}x{height} is enlarged {factor:.1f} times to fill {s.width}x{s.height}"
        yield s.notice("enlarged", f"{sizes}, and will look soft. Use a larger original, or remove it.")


@dataclass(frozen=True, slots=True)
class _Count(Stamped):
    """Named by the caption's digest, and stamped with the encoder's fingerprint."""

    tokens: int


class _LongCaptions:
    """Finds the captions that one encoder cuts off. No token is less than a byte, so most need no tokenizer."""

    def __init__(self, settings: Settings, store: Backend, spec: EncoderSpec, counter: str, most: int) -> None:
        self._checkpoint, self._spec, self._counter, self._most = settings.checkpoint, spec, counter, most
        self._index = Index(store, f"tokens-{spec.name}", _Count)
        self._stamp = settings.made_with.encoders[spec.name].fingerprint
        self._long = Spool(Sample)

    def look_at(self, sample: Sample) -> None:
        if len(sample.caption.encode()) > self._most - _CLOSING_TOKENS:
            self._long.append(sample)

    def truncated(self) -> Iterator[Notice]:
        counts, samples, counted_some = Keyed(_Count), iter(self._long), False
        while batch := list(islice(samples, _COUNTED_AT_ONCE)):
            names = {sample.caption: digest(sample.caption) for sample in batch}
            known = {text: count for text, name in names.items() if (count := self._index.get(name, self._stamp))}
            if unknown := [text for text in names if text not in known]:
                for text, tokens in zip(unknown, self._count(unknown), strict=True):
                    known[text] = _Count(names[text], self._stamp, tokens)
                counted_some = True
            counts.update(known.values())
            for sample in batch:
                if (tokens := known[sample.caption].tokens) > self._most:
                    detail = f"Its caption takes {tokens:,} tokens, and {self._spec.name} reads only {self._most:,}."
                    yield sample.notice("caption_truncated", f"{detail} Shorten it.")
        if counted_some:
            self._index.write(counts)

    def _count(self, captions: list[str]) -> Iterable[int]:
        with self._checkpoint.loading(self._spec):
            folder = self._checkpoint.fetch(self._spec, weights=False)
            return list(resolve_name(self._counter)(folder, captions, **self._spec.parameters))
