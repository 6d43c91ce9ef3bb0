"""Whatever has happened to a dataset, every kept version is a build from scratch, and nothing is encoded twice."""

import random
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
import pytest

import latentprep
from latentprep.schema.progress import Progress
from latentprep.store.features import Features
from latentprep.store.marks import Marks
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.pull import pull
from latentprep.upkeep.restore import pin, rollback, unpin
from tests.support.faults import Stopped, Stopping
from tests.support.project import Project, tensor_of

NAMES = "abcdefghijkl"
CAPTIONS = ["Plain.", 'It says "A".', 'Now it says "A".', "“B”", ""]
SHAPES = [{}, {}, {}, {"width": 32, "height": 48}, {"frames": 9}, {"frames": 2}]  # the last is rejected
SETTINGS = [{"storage_dtype": "bfloat16"}, {"storage_dtype": "float32"}, {"shard_size": "200kB"}, {"shard_size": "1GB"}]
SETTINGS += [{"video": {"sizes": sizes, "frames": [9, 5]}} for sizes in (["32x32"], ["48x32", "32x48"])]


class History:
    """A project and, for each of its versions, a copy of its source and the rows that an empty output gets from that.

    Not Hypothesis' state machine: with examples this slow, its first few never reach a rollback or a clean-up.
    """

    def __init__(self, project, seed, monkeypatch):
        self.project, self.pick = project, random.Random(seed).choice
        self.sources, self.expected, self.pinned, self.happened = {}, {}, set(), Counter()
        self.encoded, write = set(), Features.write

        def noted(features, name, tensor):
            self.encoded.add(name)
            write(features, name, tensor)

        monkeypatch.setattr(Features, "write", noted)

    def open_versions(self):
        return sorted({*self.project.versions.numbers()} - Marks(self.project.store, "expired").numbers())

    def add_or_replace(self):
        self.project.add(self.pick(NAMES), self.pick(CAPTIONS), self.pick([1, 2, 3]), **self.pick(SHAPES))

    def edit_caption(self):
        self.project.caption(self.pick(NAMES), self.pick(CAPTIONS))

    def remove_or_rename(self):
        to = self.pick([None, self.pick(NAMES)])
        for path in list(self.project.source.glob(f"{self.pick(NAMES)}.*")):
            path.replace(path.with_stem(to)) if to else path.unlink()

    def refresh(self):
        self._run("refresh")

    def backfill(self):
        self.project.set(**self.pick(SETTINGS))
        self._run("backfill")

    def killed_run(self):
        self._run("refresh", killed_at=self.pick(range(45)))

    def _run(self, kind, killed_at=10**9):
        project, kept, report = self.project, self.open_versions(), None
        needed = {name for number in kept for sample in project.samples(number) for name in sample.features.values()}
        self.encoded.clear()
        with suppress(Stopped):
            report = project.attempt(
                Stopping(project.store.url, killed_at).opener, kind=kind, force=self.pick([False, True])
            )
        assert not self.encoded & needed
        if report is None:
            self._after_a_kill("killed run")
        elif report.error:  # a guard, or a backfill whose clips are no longer there
            assert any(cause in report.error for cause in ("To go on all the same", "efresh instead"))
        numbers = project.versions.numbers()
        if numbers[-1] not in self.expected or (report and not report.error):
            source = self.sources[kept[-1]] if kind == "backfill" else self._copy_of_source()
            rows = self._from_scratch(source)
            assert self.expected.setdefault(numbers[-1], rows) == rows
            self.sources.setdefault(numbers[-1], source)
            self.happened[kind] += 1
            self.happened["dead rows"] += any(shard.dead for shard in project.versions.get().shards)

    def _copy_of_source(self):
        return shutil.copytree(self.project.source, self.project.folder / f"source {self.happened.total()}")

    def _from_scratch(self, source):
        with TemporaryDirectory() as folder:
            settings = self.project.settings | {"source": str(source), "output": f"{folder}/out"}
            fresh = Project(Path(folder), None).set(**settings)
            fresh.run(force=True)
            return fresh.rows()

    def _after_a_kill(self, what):
        self.happened[what] += 1
        shutil.rmtree(self.project.folder / "out/marks/leases", ignore_errors=True)  # as if they had expired

    def roll_back(self):
        if earlier := self.open_versions()[:-1]:
            target = self.pick(earlier)
            number = rollback(self.project.store, target).number
            self.expected[number], self.sources[number] = self.expected[target], self.sources[target]
            self.happened["rollback"] += 1

    def pin(self):
        """Pins one version in place of another."""
        if self.pinned:
            unpin(self.project.store, self.pinned.pop())
        self.pinned.add(number := self.pick(self.open_versions()))
        pin(self.project.store, number)

    def clean_up(self):
        policy = Policy(self.pick([1, 2, 3]), 0, 0, drop_features=self.pick([True, True, False]))
        killed_at = self.pick([10**9, 10**9, self.pick(range(30))])
        try:
            done = cleanup(Stopping(self.project.store.url, killed_at), policy, delete=True)
        except Stopped:
            self._after_a_kill("killed clean-up")
        else:
            self.happened.update(done.unneeded.keys())
            self.happened.update(dropped=done.dropped.files, restored=done.restored)

    def step(self):
        edits = [self.add_or_replace, self.edit_caption, self.remove_or_rename]
        for _ in range(self.pick([0, 1, 1, 2])):
            self.pick(edits)()
        runs = [self.refresh, self.refresh, self.refresh, self.backfill, self.killed_run]
        self.pick([*runs, self.clean_up, self.clean_up, self.roll_back, self.pick([self.pin, self.clean_up])])()
        assert self.pinned <= {*self.open_versions()}
        for number in self.open_versions():
            self.assert_as_expected(number)

    def assert_as_expected(self, number):
        project, expected, folder = self.project, self.expected[number], self.project.folder / "pulled"
        pull(project.store, folder, number, Progress())
        pulled = [row for path in folder.rglob("*.parquet") for row in pq.read_table(path).to_pylist()]
        assert ({row["id"]: row for row in pulled}, len(pulled)) == (expected, len(expected))
        batches = list(latentprep.dataloader(project.store.url, version=number, text_length=32))
        assert sorted(batch["info_list"][0]["id"] for batch in batches) == sorted(expected)
        for batch in batches:
            row = expected[batch["info_list"][0]["id"]]
            text = batch["text_embedding"][batch["text_attention_mask"] == 1]
            assert batch["caption_text"] == [row["caption"]]
            assert batch["vae_latent"][0].equal(tensor_of(row, "vae_latent"))
            assert text.equal(tensor_of(row, "text_embedding"))


@pytest.mark.parametrize("seed", [1, 5, 8])
def test_any_history_of_edits_backfills_rollbacks_cleanups_and_kills_keeps_every_version_exact(
    project, seed, monkeypatch
):
    for name in [*NAMES, "always"]:
        project.add(name)
    history = History(project.set(max_rejected=0.5), seed, monkeypatch)
    history.refresh()
    for _ in range(50):
        history.step()
    assert all(project.problems(number) == [] for number in history.open_versions())
    seen = {"backfill", "rollback", "killed run", "killed clean-up", "dead rows", "dropped", "shards"}
    assert seen <= (+history.happened).keys()  # or the draws have shown nothing
