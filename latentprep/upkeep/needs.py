"""What the kept versions need, and where each of their features will be after a clean-up."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from latentprep.recipes import get_recipe
from latentprep.recipes.held import held_by, in_sound_shards
from latentprep.schema.errors import DataError, Missing
from latentprep.store import tables, thumbnails
from latentprep.store.backend import Backend
from latentprep.store.held import Dropped, Held
from latentprep.store.scratch import Keyed, Spool, Strings
from latentprep.store.soundness import Soundness
from latentprep.store.versions import Version, Versions


class Needs:
    """Every needed feature that has a file or a sound row now, has one or the other afterwards."""

    def __init__(self, store: Backend, kept: Sequence[Version], keep_alive: Callable[[], None]) -> None:
        self._store, self._kept, self._keep_alive = store, kept, keep_alive
        self._soundness = Soundness(store)
        self.keys = Strings(key for version in kept for key in version.keys)
        self.features = Strings()
        self.held = Keyed(Held)  # the features that will have no file
        self.fingerprints = {used.fingerprint for version in kept for used in version.made_with.encoders.values()}
        self.empty_captions = {
            feature
            for version in kept
            for feature in get_recipe(version.columns.recipe).empty_caption(version.made_with.fingerprints).values()
        }
        self._need([self.empty_captions])
        for version in {version.samples: version for version in kept}.values():
            self._need(sample["features"].values() for sample in Versions(store).sample_columns(version, ["features"]))

    def add_plan(self, key: str) -> None:
        """Adds what a run has planned, so that the next run can go on from there."""
        self.keys.add(key)
        with self._store.local_file(key) as path:
            samples = tables.columns(path, self._store.url_of(key), ["features"])
            self._need(sample["features"].values() for sample in samples)

    def find_rows(self, has_file: Strings, expiring: Sequence[Version], drop_files: bool) -> None:
        """Finds a row for each needed feature that has no file, or with `drop_files` for each that a kept one holds."""

        def is_unplaced(name: str) -> bool:
            self._keep_alive()
            return name not in self.empty_captions and name not in self.held and name in self.features

        def is_nowhere(name: str) -> bool:
            return is_unplaced(name) and name not in has_file

        is_wanted = is_unplaced if drop_files else is_nowhere
        for version in reversed(self._kept):
            if not any(map(is_wanted, self.features)):
                return
            if drop_files:  # a footer is not proof enough to delete the other copy
                self._soundness.of_shards(version.shards)
            self._place(held_by(self._store, version, self._soundness, is_wanted))
        # The kept rows may be rounded, as after a backfill to 16 bits. The older shard then stays, as the only copy.
        noted = Spool(Held, (each for each in Dropped(self._store) if is_nowhere(each.feature)))
        self._place(in_sound_shards(noted, self._soundness))
        for version in reversed(expiring):
            if not any(map(is_nowhere, self.features)):
                return
            with suppress(DataError, Missing):
                self._place(held_by(self._store, version, self._soundness, is_nowhere))

    def _place(self, found: Iterable[Held]) -> None:
        for held in found:
            self.held.update([held])
            self.keys.add(held.shard)

    def _need(self, groups: Iterable[Iterable[str]]) -> None:
        for names in groups:
            self._keep_alive()
            self.keys.update(thumbnails.key_of(name) for name in names if self.features.add(name))
