import tracemalloc
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from latentprep.training.schedule import Schedule


def schedule_of(sizes, batch_size=1, world_size=1, seed=0, leftovers="drop"):
    buckets = {str(name): np.arange(size) + 1000 * name for name, size in enumerate(sizes)}
    return Schedule(buckets, batch_size, world_size, seed, leftovers)


def rows_of(schedule, epoch):
    """As [steps, ranks, batch]."""
    steps = schedule.epoch(epoch)
    by_rank = [list(steps.of_rank(rank)) for rank in range(schedule.world_size)]
    return np.array(by_rank, int).reshape(schedule.world_size, len(steps), schedule.batch_size).swapaxes(0, 1)


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=6),
    st.integers(1, 5),
    st.integers(1, 7),
    st.sampled_from(["drop", "pad"]),
)
def test_batches_keep_to_a_bucket_and_few_rows_are_left_over(sizes, batch_size, world_size, leftovers):
    schedule = schedule_of(sizes, batch_size, world_size, leftovers=leftovers)
    epoch = rows_of(schedule, 0)
    assert (epoch // 1000 == epoch[..., :1] // 1000).all()
    seen, rows = Counter(epoch.flatten().tolist()), {*np.concatenate([*schedule.buckets.values()]).tolist()}
    assert seen.keys() == rows if leftovers == "pad" else seen.keys() <= rows and seen.total() == len(seen)
    assert abs(seen.total() - len(rows)) <= len(sizes) * (batch_size - 1) + (world_size - 1) * batch_size


def test_ranks_share_a_bucket_where_they_can():
    steps = rows_of(schedule_of([41, 41, 42], 1, 4), 0)[..., 0] // 1000
    assert sum(len({*step}) > 1 for step in steps.tolist()) == 1
    assert steps[:, 0].tolist() != sorted(steps[:, 0])


def test_each_epoch_drops_other_rows_and_makes_other_batches():
    epochs = [rows_of(schedule_of([11], 2), epoch) for epoch in range(8)]
    assert len({*np.concatenate(epochs).flatten()}) == 11
    assert len({frozenset(map(frozenset, epoch[:, 0].tolist())) for epoch in epochs}) == 8


def test_the_order_is_the_one_that_saved_states_refer_to():
    """If this changes, so must STATE_FORMAT, and states in the old format must still get the old order."""
    assert rows_of(schedule_of([5, 4], 2, 2, seed=3), 1).flatten().tolist() == [1003, 1002, 1000, 1001, 0, 3, 4, 2]


def test_one_buckets_large_batches_cost_the_others_no_memory():
    schedule = schedule_of([20_000, 512], {"0": 1, "default": 256})
    tracemalloc.start()
    try:
        assert len(schedule.epoch(0)) == 20_002
        assert tracemalloc.get_traced_memory()[1] < 200 * schedule.rows
    finally:
        tracemalloc.stop()
