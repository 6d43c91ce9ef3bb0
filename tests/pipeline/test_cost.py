"""What a refresh reads and writes follows what has changed."""

import random
import shutil
import threading

import pytest

import latentprep
from latentprep.executors import in_process
from latentprep.pipeline import unchanged
from latentprep.pipeline.artifacts import Request
from latentprep.pipeline.steps import assemble, validate_schema
from latentprep.schema.errors import Missing, PassingFault
from latentprep.sources import captions, kinds
from latentprep.store import index
from latentprep.store.local import LocalBackend
from latentprep.upkeep.diff import new_shards
from tests.support.project import flip_bit
from tests.support.traffic import News, Traffic


@pytest.fixture
def traffic(monkeypatch):
    return Traffic(monkeypatch)


def test_editing_one_percent_of_the_captions_writes_at_most_two_percent_of_the_bytes(project):
    project.add_lines(400).set(shard_size="500kB").run()
    project.add_lines(400, edited=random.Random(0).sample(range(400), 4)).run()
    old, new = project.versions.get(1), project.versions.get(2)
    assert (len(old.shards) > 5, new_shards(new, old)) == (True, [])
    assert sum(shard.bytes for shard in new_shards(old, new)) <= 0.02 * old.bytes
    project.assert_as_from_scratch()


def test_a_refresh_with_no_change_makes_few_requests_and_reads_no_table_of_samples(project, traffic):
    project.add_three().add("short", frames=2)
    (project.source / "notes.md").touch()
    first = project.set(max_rejected=0.5).run()
    traffic.clear()
    again = project.run()
    assert len([key for _, key in traffic.requests if key.startswith("runs/")]) == 3
    assert len(traffic.requests) <= 30
    assert project.versions.get().samples not in traffic.bytes_read

    project.store.delete(["index/last-refresh.json"])
    in_full = project.run()
    assert again.model_dump(exclude={"run"}) == in_full.model_dump(exclude={"run"})
    assert (again.state, again.rejected, again.warnings) == ("unchanged", first.rejected, first.warnings)


def test_other_code_plans_in_full(project, traffic, monkeypatch):
    project.add_three().run()
    monkeypatch.setattr(unchanged, "_digest_of_code", lambda: "a later release")
    traffic.clear()
    assert project.run().state == "unchanged"
    assert project.versions.get().samples in traffic.bytes_read


def test_what_a_forced_run_published_still_stops_the_next(project):
    project.add_three().add("short", frames=2)
    project.run(force=True)
    assert "more than max_rejected" in project.attempt().error


def test_deleting_a_stored_rejection_has_an_unchanged_source_encoded_again(project, calls):
    calls.tamper = lambda name, given, tensor: tensor / 0 if name == "qwen" and "plain" in given else tensor
    assert project.add_three().set(max_rejected=0.5).run().rows == 2
    calls.tamper = lambda name, given, tensor: tensor
    assert project.run().rows == 2
    project.store.delete([entry.key for entry in project.store.list("features/") if "rejected" in entry.key])
    assert project.run().rows == 3


@pytest.mark.parametrize("name", ["b.mp4", "b.txt"])
def test_a_file_that_could_not_be_read_for_a_moment_is_read_by_the_next_run(project, monkeypatch, name):
    def flaky(store, key, real=LocalBackend.local_file):
        if key == name:
            raise Missing(key)
        return real(store, key)

    with monkeypatch.context() as patch:
        patch.setattr(LocalBackend, "local_file", flaky)
        assert project.add_three().set(max_rejected=0.5).run().rows == 2
    assert project.run().rows == 3


@pytest.mark.parametrize(
    ("owner", "reader", "suffix"), [(kinds.Clips, "probe", ".mp4"), (captions, "_read_caption", ".txt")]
)
def test_files_that_were_read_before_a_fault_are_not_read_again(project, monkeypatch, owner, reader, suffix):
    for number in range(20):
        project.add(f"{number:02}", seed=1)
    real, finished = getattr(owner, reader), []

    def read(first, file):
        if file.file_name == f"18{suffix}" and not faults:
            faults.append(file)
            raise PassingFault("An outage.")
        found = real(first, file)
        finished.append(file.file_name)
        return found

    faults = []
    monkeypatch.setattr(owner, reader, read)
    with pytest.raises(PassingFault):
        project.run()
    finished.clear()
    assert project.run().rows == 20
    assert f"18{suffix}" in finished
    assert set(finished) <= {f"18{suffix}", f"19{suffix}"}
    assert [entry.key for entry in project.store.list("index/") if entry.key.count("/") > 2] == []


def test_a_backfill_leaves_what_earlier_runs_have_probed(project, steps, traffic):
    project.add_three().run()
    project.add("d")
    steps.after("probe", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.run()
    project.set(storage_dtype="bfloat16").run(kind="backfill")
    traffic.clear()
    assert project.run().rows == 4
    assert [key for key in traffic.keys("read") if key.endswith(".mp4")] == ["d.mp4"]  # by the VAE


def test_findings_reach_the_index_while_the_work_goes_on(project, monkeypatch):
    monkeypatch.setattr(index, "_SECONDS_PER_PIECE", 0)
    with index.GrowingIndex(project.store, "probes", index.Stamped).growing("a task") as remember:
        remember(found := index.Stamped("a.mp4", "1"))
        assert index.GrowingIndex(project.store, "probes", index.Stamped).get("a.mp4", "1") == found


def test_new_shards_are_read_back_once_for_both_checks(project, traffic):
    project.add_lines(40).set(shard_size="300kB").run()
    assert sorted(traffic.keys("read", "shards/")) == sorted(shard.key for shard in project.versions.get().shards)


@pytest.mark.parametrize(("step", "function"), [(assemble, "store_shard"), (validate_schema, "open_shard")])
def test_shards_are_written_and_checked_side_by_side(project, monkeypatch, step, function):
    all_three, real = threading.Barrier(3, timeout=30), getattr(step, function)
    monkeypatch.setattr(step, function, lambda *arguments: (all_three.wait(), real(*arguments))[1])
    assert project.add_three().set(shard_size=1).run().rows == 3


@pytest.mark.parametrize("dry_run", [True, False])
def test_without_the_index_only_the_shards_footers_are_read_and_it_says_so(project, traffic, dry_run):
    project.add_three().run()
    shutil.rmtree(project.folder / "out/index")
    traffic.clear()
    report = in_process.build(project.file, Request(dry_run=dry_run), news := News())
    assert (report.changed, traffic.keys("read", "shards/")) == (False, [])
    assert news.told == ["Reading the footers of shards that index/ does not know: 1."]


def test_without_the_index_a_shard_that_was_written_to_since_is_still_found_damaged(project):
    project.add_three().run()
    shutil.rmtree(project.folder / "out/index")
    flip_bit(project.store, project.versions.get().shards[0].key)
    in_process.build(project.file, Request(), news := News())
    assert project.problems() == []
    assert news.told[0].startswith("Reading shards whole, since they may have changed after their checks: 1 (")


@pytest.mark.parametrize("many_shards", [False, True])
def test_a_loader_starts_without_the_table_of_samples(project, traffic, monkeypatch, many_shards):
    project.add_lines(10).run()
    project.add_lines(10, edited=[3]).run()
    monkeypatch.setattr("latentprep.store.versions.MOST_FOOTERS", 1 if many_shards else 2)
    version = project.versions.get()
    traffic.clear()
    loader = latentprep.dataloader(project.store.url)
    assert set(traffic.bytes_read) == {"versions/000002.json", *([] if many_shards else [version.footers])}
    assert sorted(batch["caption_text"][0] for batch in loader) == sorted(each.caption for each in project.samples())
