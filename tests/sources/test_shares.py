"""On a cluster no worker gets a whole source, and the result is that of reading it whole."""

import contextlib
import random

import apache_beam as beam
import msgspec
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardwright import Catalog, InputError, ReadSamples, Settings, Sidecar
from tests.making import annotation, coco, image_entry, put, voc_xml
from tests.sources.tangles import tangle
from transforms_lib.sources import reading, shares
from transforms_lib.sources.files import listing
from transforms_lib.sources.files.listing import Origin

collected = []


def collect(item):
    collected.append(item)


def read_in_shares(source, settings):
    collected.clear()
    with beam.Pipeline(FnApiRunner()) as pipeline:
        read = pipeline | ReadSamples(source, settings)
        for name, items in read._asdict().items():
            items | name >> beam.Map(collect)
    return collected


def encoded(items):
    return sorted(map(msgspec.json.encode, items))


def readable_tangle(seed, folder):
    """The first of this seed's tangles that gives samples, so that no test passes by both sides refusing."""
    draws = random.Random(seed)
    for attempt in range(20):
        source, settings = tangle(draws, folder / str(attempt))
        with contextlib.suppress(InputError):
            whole = list(shares.read_whole(reading.Request(source, Settings(**settings))))
            if len(whole) > 3:
                return source, Settings(**settings), whole
    raise AssertionError("No tangle could be read.")


@pytest.mark.parametrize("seed", range(30))
def test_shares_give_what_the_whole_gives(tmp_path, monkeypatch, as_on_a_cluster, seed):
    source, settings, whole = readable_tangle(seed, tmp_path)
    as_on_a_cluster()
    monkeypatch.setattr(listing, "PIECE_BYTES", 10)
    assert encoded(read_in_shares(source, settings)) == encoded(whole)


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({}, {}, "does not exist, or is empty"),
        ({"notes.md": ""}, {}, "no annotations and no class folders"),
        ({"a.xml": voc_xml()}, {"split": ("val",)}, "has no split 'val'"),
        ({"a.json": '{"images": [{"id": 1'}, {}, "looks cut short"),
    ],
)
def test_a_fault_is_the_same_in_shares(tmp_path, files, settings, message):
    for name, content in files.items():
        put(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        list(shares.read_whole(reading.Request(str(tmp_path), Settings(**settings))))
    with pytest.raises(InputError, match=message):
        read_in_shares(str(tmp_path), Settings(**settings))


def large_coco(root, count):
    for first in range(10):
        images = [image_entry(number) for number in range(first, count, 10)]
        files = {f"train/{image['file_name']}": b"" for image in images}
        coco(root, images, [annotation(image["id"]) for image in images], files=files, name=f"train/{first}.json")


def large_voc(root, count):
    for number in range(count):
        put(root / f"JPEGImages/{number}.jpg", b"")
        put(root / f"Annotations/{number if number % 2 else f'label{number}'}.xml", voc_xml(file_name=f"{number}.jpg"))
    put(root / "ImageSets/Main/train.txt", "\n".join(file.stem for file in root.glob("Annotations/*")))


def large_folders(root, count):
    for number in range(count):
        put(root / f"train/class{number % 3}/{number}.jpg", b"")


@pytest.mark.parametrize("make", [large_coco, large_voc, large_folders])
def test_no_step_is_handed_much_of_a_large_source(tmp_path, monkeypatch, make):
    count, handed, shared = 2000, [], []
    make(tmp_path, count)
    monkeypatch.setattr(shares, "FILES_A_BATCH", 100)
    monkeypatch.setattr(reading, "FILES_A_SHARE", 100)
    monkeypatch.setattr(listing, "PIECE_BYTES", 1000)
    listings, join, find, read = Origin.listings, reading.Reading.join, reading.Reading.find, Sidecar.read

    def counting_listings(origin, files, *rest):
        handed.append(len(files := list(files)))
        return listings(origin, files, *rest)

    def counting(step):
        def counted(self, rows, files):
            handed.append(len(rows))
            shared.append(len(beam.coders.PickleCoder().encode(self)))
            return step(self, rows, files)

        return counted

    def counting_read(*arguments):
        handed.append(len(lines := list(read(*arguments))))
        return lines

    monkeypatch.setattr(Origin, "listings", counting_listings)
    monkeypatch.setattr(reading.Reading, "join", counting(join))
    monkeypatch.setattr(reading.Reading, "find", counting(find))
    monkeypatch.setattr(Sidecar, "read", counting_read)
    samples = [item for item in read_in_shares(str(tmp_path), Settings()) if not isinstance(item, Catalog)]

    assert len({sample.image.path for sample in samples}) == len(samples) == count
    assert 0 < max(handed) < count / 10
    assert max(shared) < 3 * count  # bytes of the side input, in which no image could be named
