"""Random datasets in every table-shaped format read back as they were written, and damage never gives a traceback."""

import contextlib
import json
import random

import pytest

from shardwright import InputError, Settings
from tests.sources.tabled import BOX_WRITERS, CAPTION_WRITERS, HEIGHT, WIDTH, Read, folder_with
from tests.sources.test_shares import encoded, read_in_shares

STEMS = ("a", "two words", "été", "猫", "x,y", "0007", "v1.2", "it's")
CLASSES = ("cat", "traffic light", "chât", "a,b", 'the "one"', "7", "x;y", "<b>")
CAPTIONS = ("A dog.", 'A "stop" sign, red; tall', '"Quoted" first', "猫が寝ている", "[sic] a | b", "1,5 m", "no. #1")
STRANGERS = (None, "", "x", -1, 1e308, True, [], {}, [[]], [None], {"x": {}}, "\0")


def some_boxes(draws):
    def box():
        (x1, x2), (y1, y2) = sorted(draws.sample(range(2, WIDTH), 2)), sorted(draws.sample(range(2, HEIGHT), 2))
        return draws.choice(CLASSES), x1, y1, x2, y2

    stems = draws.sample(STEMS, draws.randint(2, 6))
    return {f"{stem}.jpg": [box() for _ in range(draws.randint(at == 0, 3))] for at, stem in enumerate(stems)}


def some_captions(draws):
    stems = draws.sample(STEMS, draws.randint(2, 6))
    return {f"{stem}.png": draws.choices(CAPTIONS, k=draws.randint(1, 3)) for stem in stems}


every_writer = pytest.mark.parametrize(
    ("name", "write", "draw"),
    [
        pytest.param(name, write, draw, id=write.__name__)
        for writers, draw in ((BOX_WRITERS, some_boxes), (CAPTION_WRITERS, some_captions))
        for name, own in writers.items()
        for write in own
    ],
)


def written(folder, write, truth):
    name, content = write(truth)
    return folder_with(folder, {name: content}, [f"images/{name}" for name in truth]) / name


@every_writer
def test_it_reads_back_however_it_is_saved(tmp_path, name, write, draw):
    for seed in range(12):
        draws = random.Random(seed)
        file = written(tmp_path / str(seed), write, truth := draw(draws))
        if file.suffix != ".parquet":
            text = file.read_text().replace("\n", draws.choice(["\n", "\r\n"]))
            file.write_bytes(text.encode(draws.choice(["utf-8", "utf-8-sig", "utf-16"])))
        read = Read(draws.choice([file, file.parent]))

        assert (read.format, read.notes, read.warnings) == (name, [], "")
        assert (read.boxes if draw is some_boxes else read.each("captions")) == truth
        assert read.catalog.splits == ["train"]


def with_bytes_damaged(data, draws):
    start = draws.randrange(len(data))
    junk = draws.choice([b"", b'"', b",", b"\n", b"\xff", b"[", b"<", b"\\ud83d", b"9" * 400, b"-", b"\0"])
    return data[:start] + junk + (data[start + draws.randrange(6) :] if draws.random() < 0.85 else b"")


def with_a_value_replaced(value, draws):
    if not isinstance(value, list | dict) or not value or draws.random() < 0.15:
        return draws.choice(STRANGERS)
    key = draws.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_a_value_replaced(value[key], draws)
    return value


@every_writer
def test_damage_is_noted_or_refused(tmp_path, name, write, draw):
    draws, noticed = random.Random(0), 0
    file = written(tmp_path, write, draw(draws))
    whole = file.read_bytes()
    for _ in range(60):
        if file.suffix in (".json", ".jsonl") and draws.random() < 0.6:
            lines = [with_a_value_replaced(json.loads(line), draws) for line in whole.splitlines()]
            file.write_text("\n".join(map(json.dumps, lines)))
        else:
            file.write_bytes(with_bytes_damaged(whole, draws))
        with contextlib.suppress(InputError):
            Read(tmp_path)
        try:
            read = Read(tmp_path, source_format=name, fields="all", masks=True)
        except InputError:
            noticed += 1
        else:
            noticed += bool(read.notes)
            assert all(sample.split and sample.id for sample in read.samples)
    assert noticed > 5


@pytest.mark.parametrize("name", [*BOX_WRITERS, "karpathy"])
def test_shares_give_what_the_whole_gives(tmp_path, as_on_a_cluster, name):
    """With the labels twice, under two spellings, and an image that is absent."""
    draws = random.Random(1)
    write, truth = (
        (BOX_WRITERS[name][0], some_boxes(draws))
        if name in BOX_WRITERS
        else (CAPTION_WRITERS[name][0], some_captions(draws))
    )
    file = written(tmp_path, write, truth)
    file.rename(file.with_stem("all"))
    prefix = "/data/upload/1/0a1b2c3d-" if name == "label-studio" else "images/"
    file.with_stem("val").write_text(write({prefix + name: own for name, own in list(truth.items())[:1]})[1])
    if name == "label-studio":
        file.with_stem("all").write_text(write({prefix + name: own for name, own in truth.items()})[1])
    (tmp_path / "images" / list(truth)[-1]).unlink()
    whole = Read(tmp_path)
    as_on_a_cluster()

    assert (len(whole.samples), whole.reasons) == (len(truth), ["missing_image"])
    assert encoded(read_in_shares(str(tmp_path), Settings())) == encoded([*whole.samples, whole.catalog])
