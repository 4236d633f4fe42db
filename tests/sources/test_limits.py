"""Small input that would take much memory or time is refused, or gets bounded work."""

import gzip
import pickle
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright import InputError, tokenize
from tests.making import Result, encoded, put
from transforms_lib.conversion.plan.layout import SplitLayout
from transforms_lib.storage import base


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(base, "ANY_RATIO_BYTES", 4 << 20)


@pytest.mark.parametrize("holds_images", [False, True])
@pytest.mark.parametrize("in_one_row", [False, True])
def test_a_text_that_parquet_stores_once_counts_each_time(tmp_path, holds_images, in_one_row):
    captions = pa.array(["a" * (1 << 20)] * 20)
    captions = pa.ListArray.from_arrays([0, 20], captions) if in_one_row else captions
    table = pa.table({"image": [encoded() if holds_images else "a.jpg"] * len(captions), "caption": captions})
    put(tmp_path / "s/a.jpg", encoded()).with_name("metadata.parquet").touch()
    pq.write_table(table, tmp_path / "s/metadata.parquet", compression="zstd", dictionary_pagesize_limit=1 << 30)

    with pytest.raises(InputError, match="unpacks to over 200 times"):
        Result(tmp_path / "s")


@pytest.mark.parametrize(("parts", "is_refused"), [(1, False), (4, True)])
def test_archives_in_an_archive_share_its_limit(tmp_path, parts, is_refused):
    member, content = tarfile.TarInfo("a.jpg"), encoded().ljust(3 << 20, b"\0")
    member.size = len(content)
    with zipfile.ZipFile(tmp_path / "s.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(parts):
            archive.writestr(f"train-{number}.tar.gz", gzip.compress(member.tobuf() + content + bytes(1024)))
    if is_refused:
        with pytest.raises(InputError, match="unpacks to over"):
            Result(tmp_path / "s.zip")
    else:
        assert len(Result(tmp_path / "s.zip").records) == 1


def test_a_small_split_has_a_small_layout():
    assert len(pickle.dumps(SplitLayout.of({7: 1, 60_000: 2}, 0, 0, 1, 0))) < 500


def test_a_very_long_caption_gives_the_words_of_its_sentences():
    sentence = "Dr. Who's dog (a pug) can't sit, e.g. here. "
    assert tokenize(sentence * 500) == tokenize(sentence) * 500
    assert "".join(tokenize("a.(" * 5000)) == "a.(" * 5000
