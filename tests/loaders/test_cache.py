import pickle
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shardwright import InputError, Resize, caption_loader, open_dataset
from transforms_lib import storage
from transforms_lib.storage import cache
from transforms_lib.storage.cache import Cache

ONE, OTHER = "a" * 64, "b" * 64
CONTENT = bytes(range(250)) * 4
only_s3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)


@pytest.fixture(scope="module")
def local(sample, converted):
    return converted(sample, split=["train"], shards=2, format=["webdataset", "tfrecord", "parquet"])


@pytest.fixture
def remote(local, bucket):
    for name, file in storage.listing(str(local)).items():
        storage.copy(file.path, f"{bucket}/{name}")
    return bucket


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(cache, "BLOCK", 1 << 16)


def epochs(path, **options):
    loader = caption_loader(path, None, 8, transform=Resize((8, 8)), reshuffle=True, **options)
    while True:
        yield torch.cat([torch.cat([images.flatten(), targets.flatten()]) for images, targets, _ in loader])


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("bucket", "format", "workers", "has_sums"),
    [("s3", "webdataset", 2, True), ("gs", "tfrecord", 0, False), ("s3", "parquet", 0, True)],
    indirect=["bucket"],
)
def test_each_block_is_fetched_once_and_a_second_epoch_makes_no_request(
    local, remote, proxy, tmp_path, small_blocks, format, workers, has_sums
):
    if not has_sums:
        storage.clear(f"{remote}/.shardwright")
    expected, cached = epochs(local), epochs(remote, format=format, num_workers=workers, cache=tmp_path)
    proxy.reset()
    assert torch.equal(next(cached), next(expected))
    shards = open_dataset(local, format=format).shards
    names, is_s3 = [shard.path.rpartition("/")[2] for shard in shards], storage.scheme(remote) == "s3"
    gets = [path for method, path in proxy.requests if method == "GET" and (is_s3 or "alt=media" in path)]
    fetches = [path for path in gets if any(name in path for name in names)]
    assert len(fetches) == sum(-(-shard.bytes // cache.BLOCK) for shard in shards)

    proxy.reset()
    assert torch.equal(next(cached), next(expected)) and not proxy.requests


@only_s3
def test_a_cache_that_is_too_small_stays_within_its_size(local, remote, tmp_path, small_blocks):
    expected, cached = epochs(local), epochs(remote, num_workers=2, cache=tmp_path, cache_size="150kB")
    for _ in range(2):
        assert torch.equal(next(cached), next(expected)) and 60_000 < bytes_in(tmp_path) <= 150_000


@only_s3
def test_damage_in_the_store_is_named_and_not_kept(local, remote, tmp_path):
    storage.clear(f"{remote}/.shardwright")
    shard = open_dataset(local).shards[0].path
    sound = storage.read(f"{remote}/{shard}")
    storage.write(f"{remote}/{shard}", sound[:2000] + bytes(9) + sound[2009:])
    with pytest.raises(InputError, match="can't be read"):
        list(open_dataset(remote, cache=tmp_path))
    storage.write(f"{remote}/{shard}", sound)
    assert list(open_dataset(remote, cache=tmp_path)) == list(open_dataset(local))


class Store:
    def __init__(self):
        self.asked = []

    def __call__(self, start, length):
        self.asked.append((start, length))
        return CONTENT[start : start + length]


@given(st.integers(1, 1500), st.lists(st.tuples(st.integers(0, 1100), st.integers(0, 400)), max_size=8))
def test_any_range_is_right_at_any_size(tmp_path_factory, size, ranges):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "BLOCK", 64)
        folder = tmp_path_factory.mktemp("cache")
        kept = pickle.loads(pickle.dumps(Cache(folder, size, [ONE])))
        for start, length in ranges:
            assert kept.read(ONE, len(CONTENT), start, length, Store()) == CONTENT[start : start + length]
        assert bytes_in(folder) <= max(size, 8)


def test_another_datasets_files_make_room_and_the_users_own_are_left(tmp_path):
    (tmp_path / OTHER).write_text("mine")
    Cache(tmp_path, 1500, [OTHER]).read(OTHER, 1000, 0, 9, Store())
    kept, store = Cache(tmp_path, 1500, [ONE]), Store()
    for start in (0, 500):
        kept.read(ONE, 1000, start, 9, store)
    assert store.asked == [(0, 1000)] and bytes_in(tmp_path) < 1500 and (tmp_path / OTHER).read_text() == "mine"
    Cache(tmp_path, 500, [ONE])
    assert bytes_in(tmp_path) < 500


@pytest.mark.parametrize("harm", [lambda file: file.write_bytes(b"x" * 1004), lambda file: file.write_bytes(b""), None])
def test_a_damaged_or_emptied_cache_is_filled_again(tmp_path, harm):
    kept, store = Cache(tmp_path, None, [ONE]), Store()
    kept.read(ONE, 1000, 0, 9, store)
    harm(next(tmp_path.rglob(f"{ONE}/0"))) if harm else shutil.rmtree(tmp_path)
    assert [kept.read(ONE, 1000, 0, 9, store) for _ in range(2)] == [CONTENT[:9]] * 2 and len(store.asked) == 2


@pytest.mark.parametrize(
    ("folder", "size", "message"),
    [
        ("s3://bucket/cache", None, "local folder"),
        (".", "lots", "not a size"),
        (".", -1, "not a size"),
        ("file", 9, "written"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, folder, size, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        Cache(folder, size, [])
