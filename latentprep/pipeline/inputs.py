"""The two things that a run starts from: what its source holds now, and the version that was published last."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from latentprep.encoders.spec import CaptionStep
from latentprep.pipeline.artifacts import Derived, Planned, Probed, Scanned, Settings
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.samples import Notice, Sample
from latentprep.sources.kinds import Probe, Source
from latentprep.sources.listing import Listing
from latentprep.store.backend import Backend
from latentprep.store.shards import Shard, intact
from latentprep.store.versions import Version, Versions


@dataclass
class Intake:
    """The run's inputs, once scan and probe are done."""

    source: Source
    scanned: Scanned
    probed: Probed

    def listed(self) -> Listing:
        """Gives every input, under the id that it keeps in the version."""
        scanned = Listing(self.scanned.samples.read(), self.scanned.rejections.read())
        return self.source.listed(scanned, self.probes)

    def measured(self) -> Listing:
        """Gives the same inputs, with what probe found out about their files."""
        return self.source.measured(self.listed(), self.probes)

    def warnings(self, derived: Derived, steps: Sequence[CaptionStep], planned: Planned) -> list[Notice]:
        """Gives each of the run's warnings once, although a backfill finds again some of those that it inherits."""
        later = (warning for table in [*map(derived.warnings, steps), planned.warnings] for warning in table.read())
        found = self.source.listed(Listing(), self.probes).warnings
        return list(dict.fromkeys([*self.scanned.warnings.read(), *found, *later]))

    def probes(self) -> dict[str, Probe]:
        tables = [self.scanned.known, *map(self.probed.found, self.scanned.to_probe)]
        return {found.file_name: found for table in tables for found in table.read()}


class Parent:
    """The version that a run builds on. Before the first, it has no samples and no shards."""

    def __init__(self, settings: Settings, store: Backend) -> None:
        self._settings, self._store, self._versions = settings, store, Versions(store)

    @cached_property
    def version(self) -> Version | None:
        return None if self._settings.parent is None else self._versions.read(self._settings.parent)

    @cached_property
    def samples(self) -> list[Sample]:
        """Its samples, or none if their table is damaged. The run then mends it, by writing every shard again."""
        try:
            return self._versions.samples(self.version) if self.version else []
        except (DataError, Missing):
            return []

    @cached_property
    def reusable(self) -> list[tuple[Shard, list[Sample]]]:
        """The shards that this run may keep: those that are intact, in today's schema and within the cap."""
        if self.version is None or self.version.columns != self._settings.columns or not self.samples:
            return []
        sound = intact(self._store, self.version.shards)
        return [
            (shard, rows)
            for shard, rows in self.version.rows_by_shard(self.samples)
            if shard in sound and (shard.bytes <= self._settings.dataset.shard_size or shard.rows == 1)
        ]

    def has_rows(self, samples: Sequence[Sample]) -> bool:
        """Whether its shards hold exactly these rows. If so, the features need not even be listed."""
        if self.version is None or self.version.rows != len(samples):
            return False
        stored = {row.id: row for _, rows in self.reusable for row in rows}
        return all(stored.get(sample.id) == sample for sample in samples)

    def has_record(self, rejections: list[Notice]) -> bool:
        """Whether it has the same encoders and rejections as this run, and its small files are whole."""
        if self.version is None or self.version.made_with.encoders != self._settings.made_with.encoders:
            return False
        try:
            for key in filter(None, [self.version.empty_caption, self.version.warnings]):
                self._versions.read_file(key)
            return self._versions.rejections(self.version) == rejections
        except (DataError, Missing):
            return False
