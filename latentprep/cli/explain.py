"""The command that tells one input's story."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from latentprep.cli.console import All, Json, count, dataset_file, open_store, say, say_json, say_some
from latentprep.cli.progress import shown_progress
from latentprep.cli.summary import SHOWN
from latentprep.schema.errors import SettingsError

if TYPE_CHECKING:
    from latentprep.explain.story import Media, Row, Story


def explain(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The dataset file, its output, or a pulled folder.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="A file's name or path, or a row's id.")],
    as_json: Json = False,
    everything: All = False,
) -> None:
    """Tell what became of one file: its rows, or why it has none."""
    from latentprep.explain import explain, explain_stored

    if not name.strip():
        raise SettingsError("NAME is empty. Give a file's name, such as clip.mp4.")
    with shown_progress() as progress:
        path = dataset_file(file)
        story = explain(path, name, progress) if path else explain_stored(open_store(file), name)
    if as_json:
        say_json(story.model_dump_json())
    else:
        _print_story(story, None if everything else SHOWN)


def _print_story(story: "Story", limit: int | None) -> None:
    say(f"{story.file_name}: {_headline(story)}")
    facts = [("file", story.location), ("media", _media_in_words(story.media) if story.media else None)]
    if not story.rows:
        facts += [("caption", caption or "(empty)") for caption in story.captions[:limit]]
    _say_facts(facts)
    has_several = len(story.rows) + len(story.rejected) + len(story.excluded) > 1
    for title, notices in (("Rejected", story.rejected), ("Excluded", story.excluded), ("Warning", story.warnings)):
        lines = [f"{title}{f' {n.id}' if has_several and n.id else ''} ({n.reason}): {n.detail}" for n in notices]
        say_some(lines, limit, indent="")
    for row in story.rows[:limit]:
        say(f"Row {row.id}: {_state_in_words(row, story.version)}")
        _say_facts(list(_facts_of(row)))
    if limit is not None and len(story.rows) > limit:
        say(f"... and {count(len(story.rows) - limit, 'more row')}. Add --all to see them.")
    if story.note:
        say(story.note)


def _say_facts(facts: list[tuple[str, str | None]]) -> None:
    for label, value in facts:
        if value:  # a caption's further lines are indented, so that none can pass for a fact
            say(f"  {label:<8} {value}".replace("\n", "\n" + " " * 11))


def _headline(story: "Story") -> str:
    version, staying = f"version {story.version}", [row for row in story.rows if row.state != "removed"]
    if story.state == "published":
        return f"{count(len(staying), 'row')} in {version} of {story.dataset}."
    if story.state == "pending":
        is_new = all(row.state == "new" for row in story.rows)
        now = "not built yet" if is_new else f"changed since {version}"
        return f"{now}. A run would give it {count(len(staying), 'row')}."
    if story.state == "ignored":
        return "it is no input, so it has no row."
    had = f" Version {story.version} has {count(len(story.rows), 'row')} of it." if story.rows else ""
    return {"removed": "no longer an input."}.get(story.state, f"{story.state}, so it gives no row.") + had


def _media_in_words(media: "Media") -> str:
    if not media.duration:
        return f"a still, {media.width}x{media.height}"
    sound = "with" if media.has_sound else "without"
    return f"{media.width}x{media.height}, {media.duration:.2f} s at {media.fps:.4g} fps, {sound} sound"


def _state_in_words(row: "Row", version: int | None) -> str:
    if row.state == "changed":
        return f"differs from version {version} in {', '.join(row.changed)}"
    return {"published": "published", "new": "new", "removed": f"in no version after {version}"}[row.state]


def _facts_of(row: "Row") -> Iterator[tuple[str, str | None]]:
    yield "caption", row.caption or "(empty)"
    yield "before", "(empty)" if row.published_caption == "" else row.published_caption
    yield "from", row.line
    yield "window", f"{row.start:.2f} s to {row.start + row.seconds:.2f} s" if row.seconds else None
    yield "crop", row.crop
    yield "bucket", row.bucket
    yield "split", row.split + (f", {row.repeats} times an epoch" if row.repeats > 1 else "")
    yield "kept", ", ".join(f"{column}: {value}" for column, value in row.kept.items())
    if row.state in ("new", "changed"):
        yield "encode", ", ".join(row.to_encode) or "nothing: its features are stored already"
    else:
        yield "shard", f"{row.shard}, row {row.row}"
