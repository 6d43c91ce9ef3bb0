"""Warnings about inputs that will become rows, but perhaps not the rows that were meant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

from latentprep.encoders.spec import EncoderSpec, TextInput
from latentprep.pipeline.artifacts import Settings
from latentprep.schema.columns import TokenShape
from latentprep.schema.hashing import digest
from latentprep.schema.samples import Notice, Sample
from latentprep.store.backend import Backend
from latentprep.store.index import Index, Stamped

FOUND_BY_PLAN = ("enlarged", "duplicate", "caption_truncated")
MAX_ENLARGEMENT = 1.5
_CLOSING_TOKENS = 64  # ample for whatever a chat template puts after the caption


@dataclass(frozen=True, slots=True)
class _Count(Stamped):
    """Named by the caption's digest, and stamped with the encoder's fingerprint."""

    tokens: int


def plan_warnings(settings: Settings, store: Backend, by_input: Mapping[str, Sequence[Sample]]) -> list[Notice]:
    """Gives one warning for each input, however many windows it has."""
    samples = [first for first, *_ in by_input.values() if not first.imported]
    truncated = (
        each for spec in settings.dataset.recipe.encoders for each in _truncated(settings, store, spec, samples)
    )
    return [*_enlarged(samples), *_duplicates(samples), *truncated]


def _enlarged(samples: Sequence[Sample]) -> Iterator[Notice]:
    for s in samples:
        if s.num_frames and (factor := max(s.width / s.file_width, s.height / s.file_height)) > MAX_ENLARGEMENT:
            sizes = f"{s.file_width}x{s.file_height} is enlarged {factor:.1f} times to fill {s.width}x{s.height}"
            yield s.notice("enlarged", f"{sizes}, and will look soft. Use a larger original, or remove it.")


def _duplicates(samples: Sequence[Sample]) -> Iterator[Notice]:
    first_name: dict[tuple[str, str], str] = {}
    seen = set()
    for sample in sorted(samples, key=lambda sample: sample.file_name):
        row = sample.file_name, sample.start, sample.caption, sample.details
        # With details, one file rightly serves many samples.
        content = sample.file_sha256 or sample.file_name, sample.details and sample.caption
        if (original := first_name.setdefault(content, sample.file_name)) != sample.file_name:
            yield sample.notice("duplicate", f"It is a copy of {original}, so training sees it twice. Remove one.")
        elif row in seen:
            yield sample.notice("duplicate", "It is listed again with the same caption. Remove one.")
        seen.add(row)


def _truncated(settings: Settings, store: Backend, spec: EncoderSpec, samples: Sequence[Sample]) -> Iterator[Notice]:
    shape = settings.columns.shapes.get(spec.outputs[0].column)
    counter = spec.reads.token_counter if isinstance(spec.reads, TextInput) else None
    if counter is None or not isinstance(shape, TokenShape):
        return
    # No token is less than a byte, so most datasets need no tokenizer.
    long = [sample for sample in samples if len(sample.caption.encode()) > shape.max_tokens - _CLOSING_TOKENS]
    counts = _count_tokens(settings, store, spec, counter, {sample.caption for sample in long}) if long else {}
    for sample in long:
        if (tokens := counts[sample.caption]) > shape.max_tokens:
            detail = f"Its caption takes {tokens:,} tokens, and {spec.name} reads only {shape.max_tokens:,}."
            yield sample.notice("caption_truncated", f"{detail} Shorten it.")


def _count_tokens(
    settings: Settings, store: Backend, spec: EncoderSpec, counter: str, captions: set[str]
) -> dict[str, int]:
    index, checkpoint = Index(store, f"tokens-{spec.name}", _Count), settings.checkpoint
    stamp = settings.made_with.encoders[spec.name].fingerprint
    counts = {caption: known for caption in captions if (known := index.get(digest(caption), stamp))}
    if unknown := list(captions - counts.keys()):
        with checkpoint.loading(spec):
            found = resolve_name(counter)(checkpoint.fetch(spec, weights=False), unknown, **spec.parameters)
            counts |= {text: _Count(digest(text), stamp, tokens) for text, tokens in zip(unknown, found, strict=True)}
    index.replace(counts.values())
    return {caption: count.tokens for caption, count in counts.items()}
