"""On a cluster no worker gets a whole source, and the result is that of reading it whole."""

import random

import apache_beam as beam
import msgspec
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from beam_pipelines import ReadSamples
from beam_pipelines.stages import listing
from tests.making import annotation, coco, image_entry, put, voc_xml
from tests.sources.tangles import tangle
from transforms_lib import sources
from transforms_lib.errors import InputError
from transforms_lib.settings import Settings
from transforms_lib.sources import voc_lists
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.listing import Origin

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


@pytest.mark.parametrize("seed", range(40))
def test_shares_give_what_the_whole_gives(tmp_path, monkeypatch, as_on_a_cluster, seed):
    source, settings = tangle(random.Random(seed), tmp_path)
    settings = Settings(**settings)
    as_on_a_cluster()
    try:
        expected = encoded(sources.read_whole(source, settings))
    except InputError as error:
        with pytest.raises(Exception) as caught:
            read_in_shares(source, settings)
        assert str(error) in str(caught.value)
    else:
        monkeypatch.setattr(voc_lists, "PIECE_BYTES", 10)
        assert encoded(read_in_shares(source, settings)) == expected


def large_coco(root, count):
    for part in range(10):
        images = [image_entry(number) for number in range(part, count, 10)]
        files = {f"train/{image['file_name']}": b"" for image in images}
        coco(root, images, [annotation(image["id"]) for image in images], files=files, name=f"train/{part}.json")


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
    monkeypatch.setattr(listing, "FILES_A_BATCH", 100)
    monkeypatch.setattr(sources, "FILES_A_SHARE", 100)
    monkeypatch.setattr(voc_lists, "PIECE_BYTES", 1000)
    listings, meet, read_lines = Origin.listings, sources.Reading.meet, voc_lists.read_lines

    def counting_listings(origin, files, *rest):
        handed.append(len(files := list(files)))
        return listings(origin, files, *rest)

    def counting_meet(reading, step, files, clues):
        handed.append(len(clues))
        shared.append(len(beam.coders.PickleCoder().encode(reading)))
        return meet(reading, step, files, clues)

    def counting_lines(*arguments):
        handed.append(len(lines := read_lines(*arguments)))
        return lines

    monkeypatch.setattr(Origin, "listings", counting_listings)
    monkeypatch.setattr(sources.Reading, "meet", counting_meet)
    monkeypatch.setattr(voc_lists, "read_lines", counting_lines)
    samples = [item for item in read_in_shares(str(tmp_path), Settings()) if not isinstance(item, Catalog)]

    assert len({sample.image.path for sample in samples}) == len(samples) == count
    assert 0 < max(handed) < count / 10
    assert max(shared) < 4000  # bytes of the side input, which is two for each image
