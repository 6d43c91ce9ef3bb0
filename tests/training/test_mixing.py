"""Repeats, weights, one caption an epoch, and resuming with another shape."""

import json
from collections import Counter
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentprep import dataloader
from latentprep.schema.errors import SettingsError
from latentprep.training.mixing import Mix, Pool
from latentprep.training.position import Pace, Position, Stretch
from tests.support.clips import noise, write_clip

UNITS = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=8)  # captions and repeats
SIZES = st.one_of(st.integers(1, 4), st.fixed_dictionaries({"a": st.integers(1, 4), "default": st.integers(1, 4)}))


def pools(weights):
    """A row's number tells its pool by the thousands, and its unit by the tens."""

    def pool(number, bucket, weight, units):
        rows = [1000 * number + 10 * unit + row for unit, (size, _) in enumerate(units) for row in range(size)]
        return Pool(bucket, Fraction(weight), np.array(rows), *np.array(units).T)

    drawn = st.lists(st.tuples(st.sampled_from("abc"), weights, UNITS), min_size=1, max_size=4)
    return drawn.map(lambda each: [pool(number, *parts) for number, parts in enumerate(each)])


def due(pools, epochs):
    return Counter(
        {
            100 * number + unit: pool.weight * repeats * epochs
            for number, pool in enumerate(pools)
            for unit, repeats in enumerate(pool.repeats.tolist())
        }
    )


@given(pools(st.sampled_from([1, 3, "1/2", "2/3", "5/2"])), st.integers(0, 9))
def test_each_row_is_drawn_as_its_weight_says_and_a_windows_captions_in_turn(pools, seed):
    mix = Mix(pools, seed)
    seen = Counter(row for epoch in range(6) for rows in mix.draws(epoch).values() for row in rows.tolist())
    assert Counter(row // 10 for row in seen.elements()) == due(pools, 6)
    for number, pool in enumerate(pools):
        for unit, size in enumerate(pool.sizes):
            counts = [seen[1000 * number + 10 * unit + row] for row in range(size)]
            assert max(counts) - min(counts) <= 1


@given(
    pools(st.integers(1, 3)),
    st.lists(st.tuples(st.integers(1, 4), SIZES, st.floats(0, 1)), min_size=2, max_size=4),
    st.sampled_from(["drop", "pad"]),
)
def test_no_row_is_repeated_or_lost_however_often_the_job_changes_its_shape(pools, jobs, leftovers):
    mix, seen, earlier = Mix(pools, 0), Counter(), []
    for number, (world_size, batch_size, share) in enumerate(jobs, start=1):
        left, ranks = Counter(np.concatenate([*mix.draws(0).values()]).tolist()) - seen, []
        for rank in range(world_size):
            (position := Position(mix, Pace(world_size, batch_size, 0, leftovers), rank, 0)).move_to(0, 0, earlier)
            ranks.append([order.rows for order in position])
        (steps,) = set(map(len, ranks))
        for batch in (batch for batches in ranks for batch in batches):
            (bucket,) = {pools[row // 1000].bucket for row in batch}
            assert len(batch) <= position.schedule.size_of(bucket)
        planned = Counter(row for batches in ranks for batch in batches for row in batch)
        assert planned <= left if leftovers == "drop" else planned >= left
        assert position.surplus == planned.total() - left.total()
        if number > 1:
            # Batches may now be short. So rows are left over only if not even that gives each rank as many.
            fewest = sum(-(-len(rows) // position.schedule.size_of(b)) for b, rows in position.schedule.buckets.items())
            can_be_exact = -(-fewest // world_size) * world_size <= left.total()
            assert planned == left if can_be_exact else abs(position.surplus) < world_size
        earlier.append(Stretch(world_size, batch_size, taken := int(share * steps)))
        seen += Counter(row for batches in ranks for batch in batches[:taken] for row in batch)


def ids(batches):
    return [info["id"] for batch in batches for info in batch["info_list"]]


def test_a_mix_is_resumed_by_another_number_of_ranks(published, project):
    project.add_lines(3).run()
    mix = {published.settings["output"]: 1, project.folder / "out": 4}
    before = [dataloader(mix, captions="one", batch_size=2, rank=rank, world_size=2) for rank in range(2)]
    seen = [name for loader in before for name in ids(islice(loader, 2))]
    state = json.loads(json.dumps(before[0].state_dict()))
    sizes = {"48x32x9": 1, "default": 4}
    for rank in range(3):
        after = dataloader(mix, captions="one", batch_size=sizes, rank=rank, world_size=3)
        after.load_state_dict(state)
        after.set_epoch(0)
        seen += ids(islice(after, 1))
        again = dataloader(mix, captions="one", batch_size=sizes, rank=rank, world_size=3)
        again.load_state_dict(json.loads(json.dumps(after.state_dict())))
        seen += ids(again)
    assert sorted(name for name in seen if "clip" not in name) == sorted(published.rows())
    assert sorted(Counter(name for name in seen if "clip" in name).values()) == [1, 1, 2]
    assert after.version == dict.fromkeys(mix, 1)
    with pytest.raises(SettingsError, match="saved with weights="):
        dataloader(dict.fromkeys(mix, 1), captions="one").load_state_dict(state)


def test_a_window_has_one_caption_an_epoch_wherever_its_file_lies(project):
    write_clip(project.source / ".cache/a.mp4", noise(0))  # as the hub's downloads do
    (project.source / "m.csv").write_text("path,caption\n.cache/a.mp4,One\n.cache/a.mp4,Two\n")
    project.run()
    loader = dataloader(project.settings["output"], captions="one")
    assert sorted([ids(loader), ids(loader)]) == [[".cache/a.mp4@0#0"], [".cache/a.mp4@0#1"]]


def test_each_bucket_has_its_own_batch_size(published):
    loader = dataloader(published.settings["output"], batch_size={"48x32x9": 1, "32x48x5": 2, "default": 5})
    sizes = Counter((batch["info_list"][0]["num_frames"], len(batch["info_list"])) for batch in loader)
    assert sizes == {(9, 1): 3, (5, 2): 3, (5, 5): 3}


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        (1, {"batch_size": {"48x32": 1, "default": 2}}, "no bucket '48x32'. The buckets are: 32x48x5, 48x32x5"),
        (1, {"batch_size": {"48x32x5": 1}}, "no size for the bucket 32x48x5"),
        (1, {"captions": "first"}, "captions must be"),
        (-1, {}, "The weight of"),
        (0, {}, "no rows at these weights"),
    ],
)
def test_a_wrong_argument_is_named(published, weight, options, message):
    with pytest.raises(SettingsError, match=message):
        dataloader({published.settings["output"]: weight}, **options)
