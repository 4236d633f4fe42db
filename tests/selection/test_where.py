import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import InputError, Object, Sample, convert, open_dataset
from tests.conversion.samples import ledger_of, sample_of, write
from tests.making import encoded, picture, put
from transforms_lib.selection import where

ROWS = [
    {"file_name": "a.jpg", "TEXT": "a cat", "similarity": 0.4, "NSFW": "no", "WIDTH": 900},
    {"file_name": "b.jpg", "TEXT": "a dog", "similarity": 0.9, "NSFW": "no", "WIDTH": 900},
    {"file_name": "c.jpg", "TEXT": "a cat", "similarity": None, "NSFW": "no", "WIDTH": 900},
    {"file_name": "d.jpg", "TEXT": "a cat", "similarity": 0.5, "NSFW": "yes", "WIDTH": 900},
    {"file_name": "e.jpg", "TEXT": "a cat", "similarity": 1.0, "NSFW": "no", "WIDTH": 10},
]


def kept(expression, samples):
    known = where.checked(where.names_in(samples), expression, embeds=False)
    return "".join(sample.id for sample in where.filtered(samples, expression, known) if not sample.dropped)


SAMPLES = [
    Sample("train", "a", "", None, objects=[Object("cat", (0, 0, 9, 9))], fields={"meta": {"By": "me"}, "v": 1}),
    Sample("val", "b", "", None, captions=["It's a cat"], fields={"v": float("nan"), "odd name": [1, 2]}),
    Sample("val", "c", "", None, class_name="dog", fields={"v": 2.5, "odd name": []}),
]


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("v > 0", "ac"),
        ("v IS NULL", "b"),
        ("meta.by = 'me' OR 'dog' IN classes", "ac"),
        ('list_contains("odd name", 2)', "b"),
        ("caption ILIKE '%''S A%' -- a comment", "b"),
        ("split = 'val' AND id <> 'b'", "c"),
        ("len([o FOR o IN objects IF o.name = 'cat' AND o.box[3] > 5]) = 1", "a"),
    ],
)
def test_expressions(expression, ids):
    assert kept(expression, SAMPLES) == ids


@given(st.lists(st.tuples(st.none() | st.integers(-3, 3) | st.floats(-3, 3), st.booleans()), min_size=1, max_size=6))
def test_no_row_has_a_bearing_on_another(rows):
    samples = [Sample("t", str(at), "", None, fields={"x": x, "y": y}) for at, (x, y) in enumerate(rows)]
    expected = "".join(str(at) for at, (x, y) in enumerate(rows) if y or (x is not None and x / 2 > 0.5))
    assert kept("x / 2 > 0.5 OR y", samples) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("v >", "not a condition of SQL"),
        ("__import__('os').getcwd()", "fails on image"),
        ("true; SELECT 1", "one condition"),
        ("true UNION SELECT 1", "one condition"),
        ("true LIMIT 1", "one condition"),
        ("id IN (SELECT content FROM read_text('ids.txt'))", "only name the columns"),
        ("v > avg(v) OVER ()", "fails on image"),
        ("random() < 0.5", "differs from run to run"),
        ("v > 0\0 AND false", "null character"),
        pytest.param("v" + " + 1" * 600, "too deeply", id="deep"),
        ("spilt = 'val'", "Did you mean split"),
        ('split = "zebra"', "single quotes"),
        ("meta.by > 0.5", "train/a, with meta.by = 'me'"),
    ],
)
def test_what_is_refused(expression, message):
    with pytest.raises(InputError, match=message):
        kept(expression, SAMPLES)


def write_table(folder, kind):
    for at, row in enumerate(ROWS):
        put(folder / row["file_name"], encoded(picture(seed=at)))
    if kind == "csv":
        lines = [ROWS[0], *(["" if value is None else str(value) for value in row.values()] for row in ROWS)]
        put(folder / "metadata.csv", "\n".join(map(",".join, lines)))
    elif kind == "jsonl":
        put(folder / "metadata.jsonl", "\n".join(map(json.dumps, ROWS)))
    else:
        rows = [row | {"image": (folder / row["file_name"]).read_bytes()} for row in ROWS]
        pq.write_table(pa.Table.from_pylist(rows), folder / "train.parquet")
        for row in ROWS:
            (folder / row["file_name"]).unlink()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_any_column_of_a_table_will_do_and_is_not_stored(tmp_path, kind):
    write_table(tmp_path / "in", kind)
    expression = "similarity > 0.3 AND nsfw = 'no' AND text LIKE '%cat' AND width > 100"

    convert(tmp_path / "in", tmp_path / "out", where=expression, workers=1)

    assert [(record.captions, record.fields) for record in open_dataset(tmp_path / "out")] == [(["a cat"], {})]
    assert [line["reason"] for line in ledger_of(tmp_path / "out")] == ["where_false"] * 4


def test_a_size_is_measured_and_a_steps_fields_count(tmp_path):
    sizes = {"1": (80, 40), "2": (80, 40), "3": (20, 40)}
    samples = [sample_of(tmp_path, name, encoded(picture(size))) for name, size in sizes.items()]
    samples = [each.with_fields(odd=each.id != "2") for each in samples] + [sample_of(tmp_path, "4", b"no image")]

    def step(image, sample):
        assert sample.id != "3"
        return sample.with_fields(area=image.width * image.height)

    write(samples, tmp_path / "out", step=step, where="width > height AND (odd OR area < 100)")

    assert [record.id for record in open_dataset(tmp_path / "out")] == ["1"]
    reasons = {line["id"]: line["reason"] for line in ledger_of(tmp_path / "out")}
    assert reasons == {"2": "where_false", "3": "where_false", "4": "corrupt_image"}
    with pytest.raises(InputError, match="Did you mean area"):
        write(samples[:1], tmp_path / "typo", step=step, where="aera > 1")


def test_what_the_table_rules_out_is_not_fetched(web, tmp_path):
    rows = (f"{web.url(f'{number}.jpg')},picture {number},{number / 10}" for number in range(6))
    table = put(tmp_path / "table.csv", "\n".join(["URL,TEXT,similarity", *rows]))
    settings = {"fetch": True, "allow_private": True, "workers": 1}

    with pytest.raises(InputError, match="Did you mean similarity"):
        convert(table, tmp_path / "typo", where="similarty > 0.3", **settings)
    convert(table, tmp_path / "out", where="similarity > 0.25 AND url NOT LIKE '%/4.jpg' AND width > 8", **settings)

    assert len(web.requests) == 2
    assert sorted(record.captions[0] for record in open_dataset(tmp_path / "out")) == ["picture 3", "picture 5"]
