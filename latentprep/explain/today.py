"""What the next run would make of one file. It is a dry run of the real steps, narrowed to that file."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from latentprep.config.reading import Parts
from latentprep.executors import in_process
from latentprep.explain.names import CAPTION_SUFFIXES, Known, known_from
from latentprep.explain.story import Media, Row, Story, files_of
from latentprep.pipeline.artifacts import Planned, Probed, Scanned
from latentprep.pipeline.inputs import Intake
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import RunFailed
from latentprep.schema.progress import Progress
from latentprep.schema.samples import IMPORTED, Notice, Sample, encoder_of
from latentprep.sources.discovery import is_manifest_name
from latentprep.store.inventory import Inventory
from latentprep.upkeep.diff import differences

# By the kind that the source's listing gives a file.
_WHY_IGNORED = {
    "hidden": "It is hidden: its name, or that of a folder that it is in, begins with a dot.",
    "aside": "It is in a folder that another program keeps for itself.",
    "other": "Its suffix is not that of a video or a still that latentprep reads.",
}
_A_TABLE = "A manifest or a parquet file may list inputs, but is none itself. Ask about a file or a row that it lists."
_UNLISTED = (
    "Either the source has a manifest that does not list it, or it has no caption and was taken for a companion of "
    "the samples, such as a thumbnail or a mask."
)


class Today:
    def __init__(self, dataset: Dataset, progress: Progress) -> None:
        self._run = in_process.begin_dry_run(dataset, progress)
        self._scanned, self._planned = Scanned(self._run.writable_folder), Planned(self._run.folder)
        self._is_import = self._run.settings.reads_parquet
        if self._is_import:  # its rows' names are inside the files, so all must be read
            self._plan()

    @property
    def roots(self) -> dict[str, str]:
        """Where each source's files are, by the prefix of their names."""
        by_source = self._run.source.files.by_source
        return {part.prefix: by_source[part.name].root.url for part in self._run.dataset.parts}

    def known(self) -> Iterator[Known]:
        """Gives the names of the inputs, and of the source's other files."""
        found = self._planned if self._is_import else self._scanned
        yield from (Known(name, sample.id) for sample in found.samples for name in files_of(sample))
        yield from known_from(chain(found.rejections, found.warnings))
        yield from (Known(each.file_name, each.id, is_excluded=True) for each in self._scanned.exclusions())
        for part in self._run.dataset.parts:
            # A caption file stands for its clip, and a tar file for its members.
            listed = self._run.source.files.by_source[part.name].listed
            files = listed.db.rows("SELECT name, suffix FROM files WHERE inside AND suffix != '.tar'")
            yield from (Known(part.prefix + name) for name, suffix in files if suffix not in CAPTION_SUFFIXES)

    def story_of(self, name: str, published: list[Sample]) -> Story:
        """`published` are the file's samples in the newest version."""
        run, inputs = self._run, [sample for sample in self._scanned.samples if name in files_of(sample)]
        if not self._is_import:
            self._narrow(inputs)
            self._plan()
        ids = {sample.id for sample in inputs}

        def is_about_it(notice: Notice) -> bool:
            return notice.file_name == name or notice.id in ids

        before = {sample.id: sample for sample in published}
        rows = [self._row(each, before.pop(each.id, None)) for each in self._planned.samples if name in files_of(each)]
        story = Story(
            dataset=run.dataset.name,
            file_name=name,
            captions=[each.caption for each in inputs or rows],
            rows=rows + [Row.of(sample, "removed", sample) for sample in before.values()],
            rejected=sorted(filter(is_about_it, self._planned.rejections), key=_in_order_of_time),
            excluded=[self._in_words(each) for each in self._scanned.exclusions() if is_about_it(each)],
            warnings=[*filter(is_about_it, self._planned.all_warnings(run.dataset.recipe.caption_steps))],
        ).concluded()
        return self._with_the_file(story)

    def _narrow(self, inputs: list[Sample]) -> None:
        """Leaves the later steps only these inputs, so that no other file is opened."""
        scanned, needed = self._scanned, {name for sample in inputs for name in files_of(sample)}
        unknown = [
            file for batch in scanned.to_probe for file in scanned.to_probe.table(batch) if file.file_name in needed
        ]
        scanned.samples.write(inputs)
        scanned.known.write([found for found in scanned.known if found.file_name in needed])
        scanned.to_probe.write([unknown] if unknown else [])

    def _plan(self) -> None:
        try:
            in_process.finish_dry_run(self._run)
        except RunFailed:
            # The guards come after the plan is written. They judge a whole dataset, and change no file's fate.
            if self._planned.summary.find() is None:
                raise

    def _row(self, sample: Sample, before: Sample | None) -> Row:
        changed = differences(before, sample) if before else []
        changed += [use for use in ("split", "repeats") if before and getattr(before, use) != getattr(sample, use)]
        if before and not changed:
            return Row.of(sample, "published", before)
        made = {slot: feature for slot, feature in sample.features.items() if not feature.startswith(IMPORTED)}
        encoders = dict.fromkeys(encoder_of(slot) for slot, feature in made.items() if feature not in self._inventory)
        return Row.of(sample, "changed" if before else "new", before, changed=changed, to_encode=[*encoders])

    @cached_property
    def _inventory(self) -> Inventory:
        return self._run.inventory()

    def _in_words(self, exclusion: Notice) -> Notice:
        rule, _, subject = exclusion.reason.partition(" ")
        if rule == "where":
            condition = Parts(self._run.dataset.parts).of(exclusion.file_name).select.where[subject]
            limits = None if isinstance(condition, tuple) else condition.model_dump(exclude_none=True)
            asked = ", ".join(f"{k} {v:g}" for k, v in limits.items()) if limits else " or ".join(map(str, condition))
            detail = f"Its {subject} is not what select.where asks for: {asked}."
        elif rule == "limit":
            detail = f"It is not among the {subject} inputs that select.limit keeps."
        else:
            detail = f"Its name matches {subject} in select.exclude."
        return Notice(exclusion.id, exclusion.file_name, exclusion.reason, detail)

    def _with_the_file(self, story: Story) -> Story:
        """Adds where the file is and what probing found, if the source has it."""
        files, name = self._run.source.files, story.file_name
        if not any(map(name.startswith, self.roots)) or name not in files:
            return story
        story.location = files.url_of(name)
        found = Intake(self._run.source, self._scanned, Probed(self._run.folder)).probes.get(name)
        if found and found.width:
            story.media = Media.model_validate(found, from_attributes=True)
        source, own = files.locate(name)
        if story.state == "ignored" and is_manifest_name(own):
            story.note = _A_TABLE
        elif story.state in ("ignored", "removed") and not story.warnings:
            kind = source.listed.db.value("SELECT kind FROM files WHERE name = ?", own)
            story.note = _WHY_IGNORED.get(kind, _UNLISTED)
        return story


def _in_order_of_time(notice: Notice) -> tuple[int, str]:
    """One file's ids differ only in their numbers, of which a shorter is a smaller."""
    return len(notice.id), notice.id
