import collections
import itertools
import json
import random

import pytest

from tests.making import Result, annotation, coco, image_entry
from transforms_lib.selection.strata import stratify as sides_of


def stratify(*arguments):
    return {key: side for key, side in sides_of(*arguments).items() if side}


def on_both_sides(images, held_out):
    sides = [{name for key, names in images.items() if (key in held_out) == side for name in names} for side in (0, 1)]
    return sides[0] & sides[1]


@pytest.mark.parametrize("seed", range(40))
def test_classes_are_on_both_sides_wherever_a_full_search_puts_them_there(seed):
    rng = random.Random(seed)
    images = {f"{seed}-{n}": dict.fromkeys(rng.sample("abcdefgh", rng.randint(1, 3)), 1) for n in range(10)}
    holders = collections.Counter(name for names in images.values() for name in names)
    free = [key for key, names in images.items() if min(map(holders.get, names)) > 1]  # a lone class must be trained on
    choices = itertools.chain.from_iterable(itertools.combinations(free, size) for size in range(1, 6))

    held_out = stratify(images.items(), [("val", 0.2)], {})

    assert len(on_both_sides(images, held_out)) == max(len(on_both_sides(images, choice)) for choice in choices)
    assert held_out.keys() <= set(free)
    assert held_out == stratify(reversed(images.items()), [("val", 0.2)], {})


def test_each_class_of_whole_images_keeps_its_shares():
    images = {f"{name}/{n}": {str(name): 1} for name in range(30) for n in range(10 * (1 + name % 4))}

    counts = collections.Counter(
        (key.split("/")[0], side) for key, side in stratify(images.items(), [("val", 0.2), ("test", 0.1)], {}).items()
    )

    assert counts == {
        (str(name), side): n * (1 + name % 4) for name in range(30) for side, n in (("val", 2), ("test", 1))
    }


def test_each_class_of_objects_keeps_its_share(data):
    document = json.loads((data / "eval/cocoapi_val2014_100/instances_val2014_100.json").read_text())
    images = collections.defaultdict(collections.Counter)
    for item, copy in itertools.product(document["annotations"], range(10)):
        images[f"{copy}-{item['image_id']}"][str(item["category_id"])] += 1

    held_out = stratify(images.items(), [("val", 0.2)], {})

    totals, own = (sum((images[key] for key in keys), collections.Counter()) for keys in (images, held_out))
    assert len(held_out) / len(images) == pytest.approx(0.2, abs=0.005)
    assert all(own[name] / total == pytest.approx(0.2, abs=0.06) for name, total in totals.items())


def rare_classes(folder, count):
    """Image N has class N // 3, and the first also has a class of its own."""
    entries = [annotation(n, category_id=1 + n // 3) for n in range(count)] + [annotation(0, category_id=99)]
    categories = [{"id": 99, "name": "lone"}, *({"id": n, "name": f"c{n}"} for n in range(1, 20))]
    return coco(folder, [image_entry(n) for n in range(count)], entries, categories)


def test_a_warning_names_the_classes_that_a_side_lacks(tmp_path):
    source = rare_classes(tmp_path / "source", 27)

    plain, spread = (Result(source, holdout="val=0.2", stratify=flag) for flag in (False, True))

    present = {item.name for record in plain.splits["val"] for item in record.annotation.objects}
    lacking = sorted({"lone", *(f"c{n}" for n in range(1, 10))} - present)
    assert len(lacking) > 1
    assert f"of 10 classes have no example in 'val': {', '.join(lacking)}. Add --stratify" in plain.warnings
    assert spread.warnings.startswith("1 of 10 classes have no example in 'val': lone. ")
    assert spread.summary["warnings"][1:] == [
        "--stratify put 33% of the images in 'val', not 20%, to give it rare classes."
    ]


def test_with_reuse_an_image_never_changes_side(tmp_path):
    old = Result(rare_classes(tmp_path / "source", 16), holdout="val=0.4", stratify=True)
    source = rare_classes(tmp_path / "source", 45)

    new, afresh = Result(source, holdout="val=0.4", reuse=old.path), Result(source, holdout="val=0.4", stratify=True)

    assert all(set(ids) < set(new.ids[split]) for split, ids in old.ids.items())
    assert not all(set(ids) < set(afresh.ids[split]) for split, ids in old.ids.items())
    assert new.summary["shards_reused"] == 4
    assert "1 of 16 classes" in new.warnings
