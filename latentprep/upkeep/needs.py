"""What the kept versions need, and where each of their features will be after a clean-up."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from latentprep.recipes import get_recipe
from latentprep.recipes.held import FeatureReader, doubting_unreadable, exact_encoders, held_by, in_sound_shards
from latentprep.schema.errors import DataError, Missing, PassingFault, StartAgain
from latentprep.schema.progress import Progress
from latentprep.schema.samples import encoder_of
from latentprep.store import tables, thumbnails
from latentprep.store.backend import THREADS, Backend
from latentprep.store.features import Features
from latentprep.store.held import Dropped, Held
from latentprep.store.parallel import ahead
from latentprep.store.scratch import Keyed, Spool, Strings
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions


class Needs:
    """A needed feature that can be had now has a file afterwards, or a sound row in a kept version."""

    def __init__(self, store: Backend, kept: Sequence[Version], keep_alive: Callable[[], None]) -> None:
        self._store, self._kept, self._keep_alive = store, kept, keep_alive
        self.keys = Strings(key for version in kept for key in version.keys)
        self.precisions = {used.fingerprint: used.precision for v in kept for used in v.made_with.encoders.values()}
        self.of_rows = Strings()  # the features of the kept versions' rows
        self._rounded = Strings()  # those of them that one of these versions does not hold exactly
        self._others = Strings()  # the features that are needed as files
        self.held = Keyed(Held)  # the features that will have no file, in kept shards
        self.to_restore = Keyed(Held)  # those that must get their file back, from shards that will go
        for version in {(version.samples, version.columns.dtype): version for version in kept}.values():
            try:
                self._add_version(version)
            except (DataError, Missing) as error:
                raise DataError(
                    f"Nothing was deleted, since it is not known what version {version.number} needs: {error} "
                    "Refresh if it is the newest. Then let it expire, with a lower --keep and --keep-days and no pin."
                ) from error

    def __contains__(self, feature: str) -> bool:
        return feature in self.of_rows or feature in self._others

    def _add_version(self, version: Version) -> None:
        recipe, exact = get_recipe(version.columns.recipe), exact_encoders(version)
        self._others.update(recipe.empty_caption(version.made_with.fingerprints).values())
        for sample in Versions(self._store).sample_columns(version, ["features"]):
            self._keep_alive()
            for slot, name in sample["features"].items():
                if self.of_rows.add(name):
                    self.keys.add(thumbnails.key_of(name))
                if encoder_of(slot) not in exact:
                    self._rounded.add(name)

    def add_plan(self, key: str) -> None:
        """Adds what a run has planned, so that the next run can go on from there."""
        self.keys.add(key)
        with self._store.local_file(key) as path:
            for sample in tables.columns(path, self._store.url_of(key), ["features"]):
                self._keep_alive()
                names = [name for name in sample["features"].values() if name not in self.of_rows]
                self._others.update(names)
                self.keys.update(map(thumbnails.key_of, names))

    def find_rows(self, has_file: Strings, expiring: Sequence[Version], drop_files: bool, progress: Progress) -> None:
        """Finds a row for each needed feature that has no file, and with `drop_files` for those that need none."""
        soundness = Soundness(self._store, progress, strict=True, keep_alive=self._keep_alive)

        def is_unplaced(name: str) -> bool:
            self._keep_alive()
            return name not in self.held and name not in self.to_restore and name in self.of_rows

        def is_nowhere(name: str) -> bool:
            return name not in has_file and is_unplaced(name)

        def is_wanted(name: str) -> bool:
            may_go = drop_files and name not in self._rounded and name not in self._others
            return is_unplaced(name) if may_go else is_nowhere(name)

        for version in reversed(self._kept):
            if not any(map(is_wanted, self.of_rows)):
                return
            _add(self.held, held_by(self._store, version, soundness, is_wanted))
        # The kept rows may be rounded, as after a backfill to 16 bits, and an older shard the only exact copy.
        noted = Spool(Held, (each for each in Dropped(self._store) if is_nowhere(each.feature)))
        _add(self.to_restore, in_sound_shards(noted, soundness))
        for version in reversed(expiring):
            if not any(map(is_nowhere, self.of_rows)):
                return
            with suppress(DataError, Missing):
                _add(self.to_restore, held_by(self._store, version, soundness, is_nowhere))

    def restore(self) -> None:
        """Writes the files of the features whose only copy is about to go."""
        if not self.to_restore:
            return
        from latentprep.schema.tensors import DTYPES

        reader = FeatureReader(self._store, {})

        def write(held: Held) -> None:
            tensor, precision = reader.read_held(held), self.precisions[held.feature.partition("/")[0]]
            Features(self._store).write(held.feature, tensor.to(DTYPES[precision]) if precision else tensor)

        try:
            with doubting_unreadable(self._store):
                for _ in ahead(write, self.to_restore, THREADS):
                    self._keep_alive()
        except StartAgain as error:
            raise PassingFault(f"{error} Nothing was deleted. Start the clean-up again.") from error


def _add(table: Keyed[Held], found: Iterable[Held]) -> None:
    """One at a time, since the search asks the table what is still wanted."""
    for held in found:
        table.update([held])
