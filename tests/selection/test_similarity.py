"""The search for similar embeddings, against brute force."""

import numpy as np
import pytest

from transforms_lib.selection.similarity import Search, distinct_pairs, sketches_of, unit_vectors


def planted(count, copies, cosine, dimensions=96, shared=0.0):
    """Random vectors, of which the last are each at this cosine from one of the first."""
    rng = np.random.default_rng(0)
    originals = unit_vectors(rng.normal(size=(count, dimensions)) + shared)
    noise = rng.normal(size=(copies, dimensions))
    across = unit_vectors(noise - originals[:copies] * (noise * originals[:copies]).sum(axis=1, keepdims=True))
    return np.vstack([originals, originals[:copies] * cosine + across * np.sqrt(1 - cosine**2)]).astype(np.float32)


def search(vectors, similarity, references=None):
    plan, sketches = Search.of(similarity), sketches_of(vectors)
    found, compared = zip(*(plan.candidates(share, sketches, references) for share in plan.shares), strict=True)
    pairs = distinct_pairs(list(found))
    return set(map(tuple, pairs[plan.are_alike(vectors, pairs)].tolist())), sum(compared)


def brute_force(vectors, similarity):
    units = unit_vectors(vectors)
    return set(map(tuple, np.argwhere(np.tril(units @ units.T >= similarity, -1)).tolist()))


@pytest.mark.parametrize(("similarity", "shared"), [(0.7, 0), (0.9, 0), (0.9, 1), (0.95, 1), (0.99, 0)])
def test_pairs_just_over_the_threshold_are_found_among_few_that_are_compared(similarity, shared):
    vectors = planted(2000, 1000, similarity + 1e-4, shared=shared)  # with `shared`, any two have a cosine near 0.5
    expected = brute_force(vectors, similarity)

    found, compared = search(vectors, similarity)

    assert len(expected) >= 1000 and found <= expected
    assert len(found) >= 0.99 * len(expected)
    assert compared < 0.06 * len(vectors) ** 2 / 2


def test_a_crowd_of_copies_is_compared_with_one_of_them():
    vectors = np.random.default_rng(1).normal(size=(1000, 32)).astype(np.float32) / 100 + 1

    found, compared = search(vectors, 0.9)

    assert {(place, 0) for place in range(1, 1000)} <= found
    assert compared < 1000 * Search.of(0.9).tables * 1.1


def test_with_references_only_their_copies_are_sought():
    vectors = planted(200, 200, 0.97)
    assert search(vectors, 0.9, references=50)[0] == {(200 + place, place) for place in range(50)}


def test_a_sketch_does_not_depend_on_its_batch_or_its_length():
    vectors = planted(64, 0, 1, dimensions=768)
    np.testing.assert_array_equal(sketches_of(vectors), np.vstack([sketches_of(each[None] * 4) for each in vectors]))
