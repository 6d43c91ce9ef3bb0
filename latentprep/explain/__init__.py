"""`latentprep explain`: one input's story. It says what the next run would make of a file, and what is published."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NoReturn

from latentprep.explain.names import Known, Question, known_from
from latentprep.explain.story import Media, Row, RowState, Story, files_of
from latentprep.explain.today import Today
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, SettingsError
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.locations import open_backend
from latentprep.store.marks import marked
from latentprep.store.reading import StoredVersion
from latentprep.store.scratch import Spool
from latentprep.store.versions import Versions


def explain(file: Path, asked: str, progress: Progress) -> Story:
    """Compares today's source with the newest version. If the source cannot be planned, the version alone answers."""
    dataset = Dataset.load(file)
    store = open_backend(dataset.output)
    newest = Versions(store).newest_of(dataset.name)
    stored = StoredVersion(store, newest.number) if newest else None
    starts = [Path.cwd(), file.absolute().parent]
    try:
        today = Today(dataset, progress)
    except LatentprepError as error:
        question = Question(asked, {part.prefix: part.source for part in dataset.parts}, starts)
        if stored is None or (name := question.answer_among(_known_in(stored))) is None:
            raise
        note = f"This is only what is published, since a run could not begin: {error}"
        return _only_the_row(asked, _as_published(stored, name).model_copy(update={"note": note}))

    question = Question(asked, today.roots, starts)
    known = Spool(Known, chain(today.known(), _known_in(stored) if stored else ()))
    if (name := question.answer_among(known)) is None:
        return _in_an_earlier_version(store, question) or _not_found(question, known, f"{dataset.name} has no input")
    story = today.story_of(name, _samples_of(name, stored) if stored else [])
    if stored and story.state == "ignored" and not (story.location or story.warnings):  # only the version knows of it
        story = _as_published(stored, name).model_copy(update={"note": "The source no longer has it."})
    story.version = newest.number if newest else None
    return _only_the_row(asked, story)


def explain_stored(store: Backend, asked: str) -> Story:
    """Answers from an output or a pulled folder alone, which knows rows and rejections but no exclusions."""
    stored = StoredVersion(store, None)
    question, known = Question(asked, {"": stored.version.source}, [Path.cwd()]), Spool(Known, _known_in(stored))
    if name := question.answer_among(known):
        return _only_the_row(asked, _as_published(stored, name))
    missing = f"Version {stored.version.number} has no row or rejection"
    advice = "Give the dataset file, to look among the new and the excluded inputs too."
    return _in_an_earlier_version(store, question) or _not_found(question, known, missing, advice)


def _known_in(stored: StoredVersion) -> Iterator[Known]:
    yield from (Known(name, sample.id) for sample in stored.samples() for name in files_of(sample))
    yield from known_from(chain(stored.rejections() or (), stored.warnings() or ()))


def _samples_of(name: str, stored: StoredVersion) -> list[Sample]:
    return sorted((each for each in stored.samples() if name in files_of(each)), key=lambda each: each.start)


def _as_published(stored: StoredVersion, name: str, state: RowState = "published") -> Story:
    samples = _samples_of(name, stored)
    story = Story(
        dataset=stored.version.dataset,
        file_name=name,
        version=stored.version.number,
        captions=list(dict.fromkeys(sample.caption for sample in samples)),
        rows=[Row.of(sample, state, sample) for sample in samples],
        rejected=[each for each in stored.rejections() or () if each.file_name == name],
        warnings=[each for each in stored.warnings() or () if each.file_name == name],
    )
    if own := next((sample for sample in samples if sample.file_name == name and sample.file_width), None):
        story.media = Media(**{field: getattr(own, f"file_{field}") for field in Media.model_fields})
    return story.concluded()


def _in_an_earlier_version(store: Backend, question: Question) -> Story | None:
    """Looks for a file that the newest version no longer has. Only versions whose successor lost rows are read."""
    versions = Versions(store)
    readable, _ = versions.survey(sorted(set(versions.numbers()).difference(marked(store)["expired"])))
    for later, earlier in pairwise(reversed(readable)):
        changes = later.summary and later.summary.changes
        if changes and later.parent == earlier.number and not changes.removed.count:
            continue
        stored = StoredVersion(store, earlier.number)
        if name := question.answer_among(Known(each.file_name, each.id) for each in stored.samples()):
            note = f"Version {later.number} no longer has it."
            return _as_published(stored, name, "removed").model_copy(update={"note": note})
    return None


def _only_the_row(asked: str, story: Story) -> Story:
    """If the question was an id, it leaves out the file's other rows, of which a manifest can give thousands."""
    lists = {key: getattr(story, key) for key in ("rows", "rejected", "excluded", "warnings")}
    narrowed = {key: [each for each in found if each.id == asked] for key, found in lists.items()}
    if asked == story.file_name or not any(narrowed.values()):
        return story
    return story.model_copy(update=narrowed | {"captions": [row.caption for row in narrowed["rows"]]}).concluded()


def _not_found(question: Question, known: Spool[Known], missing: str, advice: str = "") -> NoReturn:
    if likely := question.likely_meant(known):
        hint = f"Did you mean {' or '.join(likely)}?"
    else:
        example = next(iter(known), None)
        hint = f"Names are like {example.file_name}." if example else ""
    raise SettingsError(" ".join(filter(None, [f"{missing} named {question.asked!r}.", hint, advice])))
