import json
import shutil
from itertools import islice
from pathlib import Path

import pytest
import torch

from latentprep import dataloader
from latentprep.schema.errors import NewerFormat, SettingsError
from latentprep.store.local import LocalBackend
from tests.support import fastvideo
from tests.support.batches import ids
from tests.support.project import tensor_of


@pytest.fixture
def output(published):
    return published.settings["output"]


@pytest.fixture
def ranges(monkeypatch):
    """The key and size of each ranged read."""
    found, real = [], LocalBackend.read_range

    def read_range(store, key, start, size):
        found.append((key, size))
        return real(store, key, start, size)

    monkeypatch.setattr(LocalBackend, "read_range", read_range)
    return found


def test_an_epoch_is_every_row_once_as_fastvideo_would_collate_it(published, output):
    rows, schema = published.rows(), fastvideo.load("dataloader.schema").pyarrow_schema_t2v
    batches = list(dataloader(Path(output), batch_size=3, text_length=20))
    assert sorted(name for batch in ids(batches) for name in batch) == sorted(rows)
    for batch, names in zip(batches, ids(batches), strict=True):
        theirs = fastvideo.load("utils").collate_rows_from_parquet_schema([rows[name] for name in names], schema, 20)
        for key in ("vae_latent", "text_embedding", "text_attention_mask"):
            torch.testing.assert_close(batch[key], theirs[key], rtol=0, atol=0)
        assert (batch["caption_text"], batch["info_list"]) == (theirs["caption_text"], theirs["info_list"])
        for glyphs, mask, name in zip(batch["text_embedding_2"], batch["text_attention_mask_2"], names, strict=True):
            assert glyphs[mask.bool()].equal(tensor_of(rows[name], "text_embedding_2"))


def test_each_pass_is_a_new_seeded_shuffle(output):
    loader = dataloader(output)
    first, second, cut_short, fourth = ids(loader), ids(loader), ids(islice(loader, 24)), ids(loader)
    assert len({str(order) for order in (first, second, cut_short, fourth)}) == 4
    assert ids(dataloader(output)) == first != ids(dataloader(output, seed=1))
    loader.set_epoch(1)
    assert ids(loader) == second == ids(dataloader(output, epoch=1))


def test_ranks_get_disjoint_rows_and_equal_steps_and_drops_are_said_aloud(output, caplog):
    loaders = [dataloader(output, batch_size=4, rank=rank, world_size=2) for rank in range(2)]
    epochs = [ids(loader) for loader in loaders]
    assert [len(epoch) for epoch in epochs] == [len(loader) for loader in loaders] == [2, 2]
    assert len({name for epoch in epochs for batch in epoch for name in batch}) == 16
    assert (loaders[1].dropped, loaders[1].padded) == (8, 0)
    assert caplog.text.count("drops 8 of 24 rows") == 1
    assert "3 of them are in buckets smaller than a batch" in caplog.text


def test_too_few_rows_for_the_ranks_is_an_error_unless_padded(project, caplog):
    output = project.add_three().run().output
    with pytest.raises(SettingsError, match=r"epoch would be empty.*leftovers='pad'"):
        dataloader(output, rank=0, world_size=7)
    epochs = [ids(dataloader(output, rank=rank, world_size=7, leftovers="pad")) for rank in range(7)]
    assert {name for ((name,),) in epochs} == project.rows().keys()
    assert "repeats 4 to fill" in caplog.text


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_more_workers_than_rows_lose_nothing(project):
    assert len(ids(dataloader(project.add_three().run().output, num_workers=7))) == 3


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (2, 1)])
@pytest.mark.parametrize("taken", [0, 3, 8])
def test_resuming_gives_the_same_batches_with_any_workers(output, before, after, taken):
    options = {"batch_size": 3, "cfg_rate": 0.5}
    whole = dataloader(output, **options, epoch=1)
    expected = [*whole, *whole][taken:]
    stopped = dataloader(output, num_workers=before, **options, epoch=1)
    list(islice(stopped, taken))
    resumed = dataloader(output, num_workers=after, persistent_workers=after == 2, **options)
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    resumed.set_epoch(1)  # as training loops do
    found = [*resumed, *resumed]
    assert ids(found) == ids(expected)
    assert all(ours["text_embedding"].equal(want["text_embedding"]) for ours, want in zip(found, expected, strict=True))


def test_a_sample_costs_one_read_and_a_skipped_one_none(published, output, ranges):
    loader = dataloader(output)
    assert ranges == []
    list(islice(loader, 20))
    resumed = dataloader(output)
    resumed.load_state_dict(loader.state_dict())
    assert len(list(resumed)) == 4
    assert len(ranges) == 24
    assert sum(size for _, size in ranges) < published.versions.get().bytes


def test_a_pass_leaves_the_trainers_random_numbers_alone(output):
    before = torch.get_rng_state()
    list(dataloader(output, cfg_rate=0.5))
    assert torch.get_rng_state().equal(before)


def test_it_stays_on_its_version_and_refuses_anothers_state(project, output):
    loader = dataloader(project.add_three().run().output)
    project.remove("a")
    project.run()
    assert (loader.version, len(ids(loader))) == (1, 3)
    with pytest.raises(SettingsError, match="saved with version=1"):
        dataloader(project.store.url).load_state_dict(loader.state_dict())
    with pytest.raises(SettingsError, match="another dataset"):
        dataloader(output).load_state_dict(loader.state_dict())
    moved = dataloader(shutil.copytree(project.store.url, project.folder / "moved"), version=1)
    moved.load_state_dict(loader.state_dict())
    assert ids(moved) == ids(loader)


@pytest.mark.parametrize("other", [{"seed": 1}, {"leftovers": "pad"}, {"captions": "one"}, {"split": "all"}])
def test_a_state_from_another_schedule_is_refused(output, other):
    with pytest.raises(SettingsError, match=f"saved with {next(iter(other))}="):
        dataloader(output, rank=0, **other).load_state_dict(dataloader(output).state_dict())


def test_a_newer_or_foreign_state_is_refused(output):
    loader = dataloader(output)
    with pytest.raises(NewerFormat):
        loader.load_state_dict(loader.state_dict() | {"format": 3})
    with pytest.raises(SettingsError, match="not the state"):
        loader.load_state_dict({"_num_yielded": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "Give rank"),
        ({"leftovers": "keep"}, "'drop' or 'pad'"),
        ({"shuffle": False}, "no option 'shuffle'"),
        ({"cfg_rate": 10}, "between 0 and 1"),
        ({"version": 9}, "no version 9"),
    ],
)
def test_a_wrong_call_is_refused_at_once(output, options, message):
    with pytest.raises(SettingsError, match=message):
        dataloader(output, **options)


def test_a_job_that_forgot_to_start_its_process_group_is_stopped(output, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(SettingsError, match="init_process_group"):
        dataloader(output)


def test_a_pass_that_was_overtaken_raises_and_a_peek_does_not_lose_a_restored_place(output):
    loader, whole = dataloader(output), ids(dataloader(output))
    running = iter(loader)
    list(islice(running, 5))
    state = loader.state_dict()
    loader.load_state_dict(state)
    with pytest.raises(SettingsError, match="cannot go on"):
        next(running)
    assert loader.state_dict() == state
    next(iter(loader))
    loader.set_epoch(0)
    assert ids(loader) == whole[5:]
