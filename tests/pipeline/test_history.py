"""Whatever has happened to a dataset, a refresh gives the rows of a build from scratch."""

import random
from collections import Counter

import pytest

from latentprep.store.versions import Marks
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.restore import pin, rollback

NAMES = "abcdef"
CAPTIONS = ["Plain.", 'It says "A".', 'Now it says "A".', "“B”", ""]
SHAPES = [{}, {"width": 32, "height": 48}, {"frames": 9}, {"frames": 2}]  # the last is rejected
SETTINGS = [{"storage_dtype": "bfloat16"}, {"storage_dtype": "float32"}, {"shard_size": "90kB"}, {"shard_size": "1GB"}]
SETTINGS += [{"video": {"sizes": sizes, "frames": [9, 5]}} for sizes in (["32x32"], ["48x32", "32x48"])]


class History:
    """A project, and the rows that each of its versions had when it was published.

    Not Hypothesis' state machine: with examples this slow, its first few never reach a rollback or a clean-up.
    """

    def __init__(self, project, seed):
        self.project, self.pick = project, random.Random(seed).choice
        self.published, self.pinned, self.happened = {}, set(), Counter()

    def open_versions(self):
        return sorted(self.published.keys() - Marks(self.project.store, "expired").numbers())

    def add_or_replace(self):
        self.project.add(self.pick(NAMES), self.pick(CAPTIONS), self.pick([1, 2, 3]), **self.pick(SHAPES))

    def edit_caption(self):
        self.project.caption(self.pick(NAMES), self.pick(CAPTIONS))

    def remove_or_rename(self):
        to = self.pick([None, self.pick(NAMES)])
        for path in list(self.project.source.glob(f"{self.pick(NAMES)}.*")):
            path.replace(path.with_stem(to)) if to else path.unlink()

    def change_settings(self):
        self.project.set(**self.pick(SETTINGS))

    def refresh(self):
        number = self.project.run(force=True).version
        self.project.assert_as_from_scratch()
        self.published.setdefault(number, self.project.rows())

    def roll_back(self):
        if earlier := self.open_versions()[:-1]:
            number = self.pick(earlier)
            self.published[rollback(self.project.store, number).number] = self.published[number]
            self.happened["rollback"] += 1

    def pin(self):
        self.pinned.add(number := self.pick(self.open_versions()))
        pin(self.project.store, number)

    def clean_up(self):
        self.happened.update(cleanup(self.project.store, Policy(self.pick([1, 2]), 0, 0), delete=True).unneeded.keys())

    def step(self):
        edits = [self.add_or_replace, self.edit_caption, self.remove_or_rename, self.change_settings]
        action = self.pick(2 * edits + 3 * [self.refresh] + 2 * [self.roll_back, self.clean_up] + [self.pin])
        action()
        if action in edits:  # these touch only the source and the dataset file
            return
        assert self.pinned <= {*self.open_versions()}
        assert all(self.project.rows(number) == self.published[number] for number in self.open_versions())


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_any_history_of_edits_rollbacks_and_cleanups_refreshes_to_a_build_from_scratch(project, seed):
    project.add_three().add("always")
    history = History(project, seed)
    history.refresh()
    for _ in range(60):
        history.step()
    history.refresh()
    assert {"rollback", "features", "shards"} <= history.happened.keys()  # or the draws have shown nothing
