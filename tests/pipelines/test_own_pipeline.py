"""Several sources flattened into a job that has none."""

import apache_beam as beam
import pytest

from shardwright import Commit, InputError, Job, PlanShards, ReadSamples, WriteShards, open_dataset, pipeline
from tests.making import Result, annotation, coco, encoded, image_entry, picture

SIDES = ["left_eye", "right_eye"]


def posed(folder, ids, keypoints=SIDES, name="annotations.json"):
    objects = [annotation(number, keypoints=[12, 6, 2, 20, 8, 2]) for number in ids]
    categories = [{"id": 1, "name": "cat", "keypoints": keypoints}]
    files = {f"{number}.jpg": encoded(picture(seed=number)) for number in ids}
    return coco(folder, [image_entry(number) for number in ids], objects, categories, files, name)


def flatten(sources, output, *, read_with_settings=False, with_catalogs=False):
    job = Job.of(None, output, holdout={"val": 0.2})
    with pipeline(workers=1) as p:
        read = [p | ReadSamples(source, job.settings if read_with_settings else None) for source in sources]
        samples = [each.samples for each in read] | "Samples" >> beam.Flatten()
        catalogs = [each.catalog for each in read] | "Catalogs" >> beam.Flatten() if with_catalogs else None
        samples | PlanShards(job, catalogs) | WriteShards(job) | Commit(job)


@pytest.mark.parametrize(
    "ways", [{}, {"read_with_settings": True}, {"read_with_settings": True, "with_catalogs": True}]
)
def test_the_holdout_and_the_keypoint_names_are_those_of_one_source(tmp_path, ways):
    flatten([posed(tmp_path / "a", range(15)), posed(tmp_path / "b", range(15, 30))], tmp_path / "out", **ways)
    expected = Result(posed(tmp_path / "both", range(30)), holdout={"val": 0.2})

    assert {split: sorted(open_dataset(tmp_path / "out", split).ids.id) for split in ("train", "val")} == expected.ids
    assert 0 < len(expected.ids["val"]) < 15
    assert open_dataset(tmp_path / "out", "train").manifest.keypoint_names == {1: SIDES}


def test_a_holdout_never_mixes_with_a_sources_own_split(tmp_path):
    with pytest.raises(InputError, match="would mix with the source's own split 'val'"):
        flatten(
            [posed(tmp_path / "a", range(5)), posed(tmp_path / "b", range(5, 15), name="val.json")], tmp_path / "out"
        )


def test_keypoints_in_two_orders_are_refused(tmp_path):
    with pytest.raises(InputError, match="left_eye, right_eye in some samples and right_eye, left_eye in others"):
        flatten([posed(tmp_path / "a", [1]), posed(tmp_path / "b", [2], SIDES[::-1])], tmp_path / "out")
