"""`latentprep mend`: writes damaged shards again from their rows' features, for every version that can be opened."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from latentprep.formats.checks import check_file
from latentprep.recipes import rows_of
from latentprep.recipes.held import FeatureReader, held_by
from latentprep.schema.errors import DataError, Missing, StartAgain
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Sample
from latentprep.store.backend import Backend
from latentprep.store.commits import Claim, claimed
from latentprep.store.features import Features
from latentprep.store.leases import RunLease
from latentprep.store.marks import Marks
from latentprep.store.parallel import ahead
from latentprep.store.records import FORMAT
from latentprep.store.runs import new_run_id
from latentprep.store.shards import AT_ONCE, Shard, open_shard, store_shard
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions


@dataclass
class Mended:
    shards: int = 0  # that were read
    restored: list[str] = field(default_factory=list)  # the keys of those that are back, byte for byte
    replaced: list[str] = field(default_factory=list)  # a sentence for each other thing that was mended
    errors: list[str] = field(default_factory=list)


def mend(store: Backend, number: int | None, progress: Progress) -> Mended:
    """Reads the shards of one version, or of all. One that is damaged is mended in every version that has it."""
    versions = Versions(store)
    versions.require_any()
    with RunLease(store, new_run_id(datetime.now(UTC)), "latentprep mend") as lease:
        expired = Marks(store, "expired").numbers()
        readable, unreadable = versions.survey(each for each in versions.numbers() if each not in expired)
        asked = readable if number is None else [versions.get(number)]
        shards = {shard.key: shard for version in asked for shard in version.shards}
        soundness = Soundness(store, progress)
        soundness.doubt(shards)
        mender = _Mender(store, lease, readable, soundness, shards.keys() - soundness.of_shards(shards.values()))
        if number is None:
            mender.done.errors += [f"Version {each} cannot be mended: its own file is damaged." for each in unreadable]
        # The oldest first: there a shard has the fewest dead rows, and without any it comes out as it was.
        for version in readable:
            try:
                mended = mender.mend_shards(version)
                if number in (None, version.number):
                    mender.mend_tables(mended)
            except (DataError, Missing, StartAgain) as error:
                mender.done.errors.append(f"Version {version.number} cannot be mended: {error}")
    return replace(mender.done, shards=len(shards))


class _Mender:
    def __init__(
        self, store: Backend, lease: RunLease, readable: list[Version], soundness: Soundness, damaged: set[str]
    ) -> None:
        self._store, self._lease, self._readable, self._soundness = store, lease, readable, soundness
        self._versions, self._damaged, self.done = Versions(store), damaged, Mended()

    def mend_shards(self, version: Version) -> Version:
        if not any(shard.key in self._damaged for shard in version.shards):
            return version
        replacements: dict[str, Shard] = {}
        for shard, samples in version.rows_by_shard(self._versions.samples(version)):
            if shard.key not in self._damaged:
                continue
            try:
                written = self._written_again(version, shard, samples)
            except (DataError, StartAgain) as lost:
                self.done.errors.append(f"Version {version.number} cannot get {shard.key} back. {lost}")
                continue
            if written.key == shard.key:
                self._damaged.remove(shard.key)
                self.done.restored.append(shard.key)
            else:
                replacements[shard.key] = written
        return self._with_shards_replaced(version, replacements) if replacements else version

    def mend_tables(self, version: Version) -> None:
        """The footers can be fetched again. Any other table that is damaged is an error."""
        if version.footers and not self._versions.footers(version):
            if (key := self._versions.write_footers(version.shards, None)) != version.footers:
                self._rewrite(version, footers=key)
            self.done.replaced.append(f"Version {version.number} has its table of footers again.")
        for key in filter(
            None, [version.samples, version.rejections, version.warnings, version.empty_caption, version.uses]
        ):
            with self._versions.checked_file(key):
                pass

    def _written_again(self, version: Version, shard: Shard, samples: list[Sample]) -> Shard:
        rows, features = rows_of(version.columns), self._features_of(samples)
        built = (rows.build(sample, features.of(sample)) for sample in samples)
        written = store_shard(self._store, shard.bucket, version.columns, built)
        with open_shard(self._store, written) as file:
            if errors := check_file(file, written, version.columns, samples, rows):
                raise DataError(f"{written.key} did not read back as it was written: {errors[0]}")
        return written

    def _features_of(self, samples: list[Sample]) -> FeatureReader:
        """Features that have no sound file are read from the sound shards of any version."""
        names = sorted({name for sample in samples for name in sample.features.values()})
        has_file = ahead(self._has_sound_file, names, AT_ONCE)
        lacking, held = {name for name, has in zip(names, has_file, strict=True) if not has}, {}
        for version in reversed(self._readable):
            with suppress(DataError, Missing):
                for each in held_by(self._store, version, self._soundness, lacking.__contains__) if lacking else ():
                    held[each.feature] = each
                    lacking.remove(each.feature)
        if lacking:
            raise DataError(f"It held the only copy of {len(lacking):,} of its rows' features.")
        return FeatureReader(self._store, held)

    def _has_sound_file(self, feature: str) -> bool:
        try:
            Features(self._store).read(feature)
        except StartAgain:
            return False
        return True

    def _with_shards_replaced(self, version: Version, replacements: dict[str, Shard]) -> Version:
        """Points the version at new shards, which have the same live rows in the same order."""

        def moved() -> Iterator[Sample]:
            for shard, samples in version.rows_by_shard(self._versions.samples(version)):
                new = replacements.get(shard.key)
                yield from (replace(s, shard=new.key, row=row) if new else s for row, s in enumerate(samples))

        mended = self._rewrite(
            version,
            shards=tuple(replacements.get(shard.key, shard) for shard in version.shards),
            shards_as_published=version.shards_as_published or version.shards,
            samples=self._versions.write_table(Sample, moved()),
        )
        for key, new in replacements.items():
            self.done.replaced.append(f"Version {version.number} has the live rows of {key} in {new.key}.")
        return mended

    def _rewrite(self, version: Version, **changes: object) -> Version:
        mended = version.model_copy(update=changes | {"format": FORMAT})
        with claimed(self._store, Claim(number=None, keys=sorted(mended.keys - version.keys)), self._lease):
            self._versions.rewrite(mended)
        return mended
