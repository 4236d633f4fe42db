"""A listing that is shared out has each file once."""

import bisect
import random
import uuid

import pytest
import tenacity
from hypothesis import given
from hypothesis import strategies as st

from tests.making import put
from transforms_lib import storage
from transforms_lib.storage.base import Branch, File
from transforms_lib.storage.objects import ObjectStore

ROUNDS = 5


class Keys(ObjectStore):
    """A store that can only list, and counts its requests."""

    read = stat = publish = copy = delete = subfolders = is_passing = is_failure = None

    def __init__(self, keys):
        self.paths, self.requests = [f"s3://b/{key}" for key in keys], 0

    def page(self, folder, after, size, token):
        self.requests += 1
        start = token or bisect.bisect_right(self.paths, after)
        files = [File(path, 0, "") for path in self.paths[start : start + size]]
        return files, start + size if start + size < len(self.paths) else None


def shared_out(folder, most):
    """What each worker lists."""
    shares, branches = [], [Branch(folder)]
    for number in range(1, ROUNDS + 1):
        found = [list(storage.explore(branch, most, wholly=number == ROUNDS)) for branch in branches]
        shares += [[item.path for item in items if isinstance(item, File)] for items in found]
        branches = [item for items in found for item in items if isinstance(item, Branch)]
    return shares


def listed_from(store, most):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage.stores, "store_of", lambda path: store)
        shares = shared_out("s3://b", most)
    assert sorted(path for share in shares for path in share) == sorted(store.paths)
    return shares


@given(st.sets(st.text("01/é\U0010ffff", min_size=1, max_size=6), max_size=200), st.integers(2, 12))
def test_keys_of_any_spelling(keys, most):
    listed_from(Keys(sorted(key for key in keys if not key.endswith("/"))), most)


@pytest.mark.parametrize(
    "spell",
    [
        lambda number: f"{'train' if number % 10 else 'val'}2017/{number * 3:012}.jpg",
        lambda number: f"images/{uuid.UUID(int=random.Random(number).getrandbits(128))}.jpg",
        lambda number: f"train/n{number % 1000:08}/{number}.JPEG",
    ],
    ids=["numbered", "random", "class folders"],
)
def test_no_worker_lists_much_and_few_requests_are_added(spell):
    store = Keys(sorted(map(spell, range(300_000))))

    assert max(map(len, listed_from(store, 10_000))) <= 20_000
    assert store.requests < 3 * 300


def test_a_store_that_lists_in_no_order_is_listed_by_one_worker():
    keys = list(map(str, range(100)))
    random.Random(0).shuffle(keys)
    assert len(listed_from(Keys(keys), 10)) == 1


def test_a_real_store_despite_passing_failures(bucket, proxy, monkeypatch):
    monkeypatch.setattr(storage.base, "_WAIT", tenacity.wait_none())
    names = sorted(f"{folder}/{number} +%é.jpg" for folder in ("a", "b [1]") for number in range(20))
    for name in [*names, "../folder2/neighbour.jpg"]:
        storage.write(f"{bucket}/{name}".replace("folder/../", ""), b"")
    proxy.fault = lambda method, path: 503 if len(proxy.requests) % 5 == 0 else None

    shares = shared_out(bucket, 4)

    assert sorted(path for share in shares for path in share) == [f"{bucket}/{name}" for name in names]
    assert max(map(len, shares)) <= 8 and proxy.faults


def test_a_file_system_with_links_and_deep_folders(tmp_path):
    names = [f"flat/{number}" for number in range(30)] + [f"{'deep/' * depth}x/1" for depth in range(9)]
    for name in names:
        put(tmp_path / name, b"")
    (tmp_path / "deep/circle").symlink_to(tmp_path)
    (tmp_path / "flat/broken").symlink_to("absent")
    (tmp_path / "linked").symlink_to("x")

    shares = shared_out(str(tmp_path), 8)

    expected = sorted(str(tmp_path / name) for name in [*names, "flat/broken", "linked/1"])
    assert sorted(path for share in shares for path in share) == expected
    assert [file.path for file in storage.walk(str(tmp_path))] == expected
    assert max(map(len, shares)) == 8
