import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import InputError, Sample
from transforms_lib.conversion.plan.layout import SplitLayout, bucket_of, order_key


def lay_out(ids, shards, seed):
    layout = SplitLayout.of(collections.Counter(bucket_of(name, seed) for name in ids), 0, 0, shards, seed)
    arrived = collections.defaultdict(list)
    for sample in (Sample("train", name, name, None) for name in ids):
        for number in layout.destinations(sample):
            arrived[number].append(sample)
    return [[sample.id for sample in layout.arrange(number, arrived[number])] for number in layout.numbers]


@given(st.integers(1, 2000), st.integers(1, 2500), st.integers(-5, 5))
def test_shards_are_even_slices_of_one_sorted_order(count, shards, seed):
    ids = list(map(str, range(count)))
    laid_out = lay_out(ids, shards, seed)

    assert len(laid_out) == min(shards, count)
    assert max(map(len, laid_out)) - min(map(len, laid_out)) <= 1
    assert [name for shard in laid_out for name in shard] == sorted(ids, key=lambda name: order_key(name, seed))


def test_the_order_is_the_same_in_every_release():
    assert lay_out(list("abcdefgh"), 2, 0) == [["h", "f", "g", "d"], ["a", "c", "b", "e"]]


def test_an_id_may_not_repeat():
    with pytest.raises(InputError, match="id a stands for both"):
        lay_out(["a", "b", "a"], 3, 0)
