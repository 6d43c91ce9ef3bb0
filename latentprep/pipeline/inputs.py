"""The two things that a run starts from: what its source holds now, and the version that was published last."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import attrgetter

from latentprep.pipeline.artifacts import Probed, Scanned, Settings
from latentprep.recipes.held import held_by, in_sound_shards
from latentprep.schema.errors import DataError, Missing, Rejected
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice, Sample
from latentprep.sources.kinds import Probe, Source
from latentprep.sources.listing import Notices
from latentprep.sources.spans import check_against_file, settled
from latentprep.store.backend import Backend
from latentprep.store.held import Dropped, Held
from latentprep.store.scratch import Keyed, Spool, Strings
from latentprep.store.shards import Shard
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions
from latentprep.upkeep.diff import Change, changes_among


class Intake:
    """The run's inputs, once scan and probe are done."""

    def __init__(self, source: Source, scanned: Scanned, probed: Probed) -> None:
        self.source, self.scanned, self._probed = source, scanned, probed

    def listed(self, notices: Notices) -> Iterator[Sample]:
        """Gives every input under the id that it keeps in the version, and adds to `notices` as it goes."""
        notices.rejections += self.scanned.rejections
        for sample in self.source.listed(self.scanned.samples, lambda: self.probes, notices):
            # A still has no rate and no windows, and a file that cannot be read is rejected for that.
            fps = self.probes[sample.file_name].fps if sample.counted_span and sample.file_name in self.probes else 0
            try:
                yield settled(sample, fps) if fps else sample
            except Rejected as rejected:
                notices.rejections.append(sample.notice(rejected.reason, rejected.detail))

    def measured(self, notices: Notices) -> Iterator[Sample]:
        """Gives the same inputs with what probe found out about their files, less those that it found unusable."""
        for listed in self.listed(notices):
            try:
                sample = self.source.measured(listed, lambda: self.probes)
                # An input that has features is from a version, and a backfill drops no row.
                if not listed.features and (doubt := check_against_file(sample)):
                    notices.warnings.append(sample.notice("past_the_end", doubt))
                yield sample
            except Rejected as rejected:
                notices.rejections.append(listed.notice(rejected.reason, rejected.detail))

    @cached_property
    def probes(self) -> Keyed[Probe]:
        return Keyed(Probe, chain(self.scanned.known, *map(self._probed.found, self.scanned.to_probe)))


class Parent:
    """The version that a run builds on. Before the first, it has no samples and no shards."""

    def __init__(self, settings: Settings, store: Backend, progress: Progress) -> None:
        self._settings, self._store, self._versions = settings, store, Versions(store)
        self._soundness = Soundness(store, progress)

    @cached_property
    def version(self) -> Version | None:
        return None if self._settings.parent is None else self._versions.read(self._settings.parent)

    @cached_property
    def samples(self) -> Keyed[Sample]:
        """Its samples, or none if their table is damaged. The run then mends it, by writing every shard again."""
        try:
            return Keyed(Sample, self._versions.samples(self.version) if self.version else ())
        except (DataError, Missing):
            return Keyed(Sample)

    @cached_property
    def reusable(self) -> dict[str, Shard]:
        """The shards that this run may keep, by key: those that are sound, in today's schema and within the cap."""
        if self.version is None or self.version.columns != self._settings.columns:
            return {}
        sound = self._soundness.of_shards(self.version.shards, self.version.published_at)
        return {
            shard.key: shard
            for shard in self.version.shards
            if shard.key in sound and (shard.bytes <= self._settings.dataset.shard_size or shard.rows_in_file == 1)
        }

    def row_of(self, sample: Sample) -> Sample | None:
        """Gives the parent's own sample, with its shard and row, if a shard that may be kept has this very row."""
        before = self.samples.get(sample.id) if self.reusable else None
        return before if before is not None and before == sample and before.shard in self.reusable else None

    def has_rows(self, samples: Spool[Sample]) -> bool:
        """Whether its shards hold exactly these rows. If so, the features need not even be listed."""
        return self.version is not None and self.version.rows == len(samples) and all(map(self.row_of, samples))

    def changes_to(self, samples: Spool[Sample]) -> Iterator[Change]:
        """Says how these rows differ from its own."""
        same, others = Strings(), Spool(Sample)
        for sample in samples:
            if self.samples.get(sample.id) == sample:
                same.add(sample.id)
            else:
                others.append(sample)
        return changes_among((own for own in self.samples if own.id not in same), others)

    def uses_otherwise(self, samples: Spool[Sample]) -> bool:
        """Whether it has one of these rows in another split, with other repeats, or with another part for a prefix.

        A row stays the same when a trigger word moves from the caption files to `captions`, but a backfill must know.
        """
        beside_the_row = attrgetter("split", "repeats", "prefix_length", "suffix_length")
        pairs = ((self.samples.get(sample.id), sample) for sample in samples)
        return any(then and beside_the_row(then) != beside_the_row(now) for then, now in pairs)

    def has_record(self, rejections: list[Notice]) -> bool:
        """Whether it has the same encoders and rejections as this run, and its small files are whole."""
        if self.version is None or self.version.made_with.encoders != self._settings.made_with.encoders:
            return False
        if self._settings.follows_damage:
            return False
        try:
            for key in filter(None, [self.version.empty_caption, self.version.warnings, self.version.uses]):
                self._versions.read_file(key)
            return self._versions.rejections(self.version) == rejections
        except (DataError, Missing):
            return False

    def held(self, wanted: Callable[[str], bool]) -> Iterator[Held]:
        """Finds the wanted features in sound shards: where a clean-up noted them, and then in the parent's own rows."""
        if self.version is None:
            return
        self._soundness.of_shards(self.version.shards, self.version.published_at)
        dropped = Spool(Held, (each for each in Dropped(self._store) if wanted(each.feature)))
        yield from in_sound_shards(dropped, self._soundness)
        with suppress(DataError, Missing):
            yield from held_by(self._store, self.version, self._soundness, wanted)
