import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from transforms_lib.loaders.order import Share, shuffled


def captions_of(counts):
    return np.array([(record, number) for record, count in enumerate(counts) for number in range(count)])


@given(st.lists(st.integers(0, 7), min_size=1).filter(any), st.integers(0, 99), st.integers(1, 16))
def test_an_epoch_is_a_permutation(counts, seed, run_length):
    items = captions_of(counts)
    assert sorted(shuffled(items, seed, 3, run_length).tolist()) == items.tolist()


def test_seed_and_epoch_do_not_stand_in_for_each_other():
    orders = {shuffled(captions_of([1] * 50), seed, epoch, 8).tobytes() for seed in range(4) for epoch in range(4)}
    assert len(orders) == 16


def test_the_order_stays_the_same_between_releases():
    assert shuffled(captions_of([1] * 10), 0, 0, 2)[:, 0].tolist() == [6, 2, 9, 1, 7, 5, 8, 0, 4, 3]


def test_a_batch_takes_few_requests_and_seldom_has_an_image_twice():
    batches = shuffled(captions_of([5] * 3200), 0, 0, 8)[:, 0].reshape(-1, 32)
    assert np.mean([1 + np.count_nonzero(np.diff(np.sort(batch)) > 1) for batch in batches]) < 5.5
    assert np.mean([len(set(batch)) for batch in batches]) > 31.5


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 9), st.booleans(), st.booleans())
def test_ranks_share_an_epoch(total, batch_size, world_size, equal, drop_last):
    shares = [Share(batch_size, rank, world_size, equal, drop_last) for rank in range(world_size)]
    batches = [
        list(filter(None, (share.batch(total, first) for first in range(0, total, share.step)))) for share in shares
    ]
    places = sorted(place for of_rank in batches for batch in of_rank for place in batch)

    assert [share.count(total) for share in shares] == list(map(len, batches))
    assert all(0 < len(batch) <= batch_size for of_rank in batches for batch in of_rank)
    assert places == list(range(len(places)))
    if equal or drop_last:
        assert len({tuple(map(len, of_rank)) for of_rank in batches}) == 1
    if drop_last:
        assert len(places) == total - total % (batch_size * world_size)
    else:
        assert total <= len(places) <= total + equal * (world_size - 1)
