"""Whatever is wrong with a dataset, nothing vanishes, and what is stored is sound."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.making import Result, coco, encoded, image_entry

WHOLE = encoded(quality=100)
coordinates = st.one_of(st.integers(-30, 90), st.floats(-30, 90), st.sampled_from([math.nan, math.inf, None, "7", ""]))
plain_boxes = st.lists(st.integers(-10, 50), min_size=4, max_size=4)
annotations = st.fixed_dictionaries(
    {
        "image_id": st.integers(0, 7),
        "category_id": st.sampled_from([1, 1, 1, "1", 2]),
        "bbox": st.one_of(plain_boxes, plain_boxes, st.lists(coordinates, min_size=3, max_size=4), st.none()),
    },
    optional={
        "segmentation": st.lists(st.lists(st.integers(-9, 70), max_size=8), max_size=2),
        "keypoints": st.lists(st.integers(0, 2), min_size=3, max_size=4),
    },
)
files = st.one_of(
    st.just(WHOLE),
    st.sampled_from([None, b"", encoded(orientation=6), encoded(orientation=3), encoded(format="PNG")]),
    st.integers(0, len(WHOLE)).map(lambda length: WHOLE[:length]),
    st.integers(0, len(WHOLE) - 1).map(lambda place: WHOLE[:place] + b"\xff" + WHOLE[place + 1 :]),
)
images = st.lists(
    st.tuples(files, st.sampled_from([(60, 40), (60, 40), (40, 60), (0, 0), (90, 70)])), min_size=3, max_size=6
)
options = st.fixed_dictionaries(
    {"size_mismatch": st.sampled_from(["drop", "rescale", "keep"]), "shards": st.integers(1, 3)},
    optional={"crop": st.integers(20, 50), "drop_empty": st.just(True), "masks": st.just(True)},
)
fits = st.sampled_from([{}, {"resize": "letterbox", "size": 37, "align": "center"}, {"resize": "shortest", "size": 29}])


@settings(max_examples=25)
@given(images, st.lists(annotations, min_size=5, max_size=20), options, fits)
def test_the_ledger_balances_and_every_box_lies_in_its_image(tmp_path_factory, images, objects, options, fit):
    entries = [image_entry(number, width=size[0], height=size[1]) for number, (_, size) in enumerate(images)]
    contents = {f"{number}.jpg": data for number, (data, _) in enumerate(images) if data is not None}
    entries.append(image_entry("sound"))
    objects = [*objects, {"image_id": "sound", "category_id": 1, "bbox": [20, 10, 20, 20]}]
    source = coco(
        tmp_path_factory.mktemp("damaged") / "source", entries, objects, files=contents | {"sound.jpg": WHOLE}
    )

    result = Result(source, max_dropped="100%", **options, **fit)

    dropped = [line for line in result.ledger if line["action"] == "dropped_image"]
    assert sorted([*result.records, *(line["id"] for line in dropped)]) == sorted(str(e["id"]) for e in entries)
    stored = sum(len(record.boxes) for record in result.records.values())
    lost = sum(line["action"] == "dropped_object" for line in result.ledger)
    assert stored + lost + sum(line.get("objects", 0) for line in dropped) == len(objects)
    for record in result.records.values():
        width, height = record.image.size
        assert all(
            0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
            for x1, y1, x2, y2 in (o.box for o in record.annotation.objects)
        )
