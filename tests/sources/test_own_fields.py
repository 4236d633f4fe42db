import pytest

from tests.making import Result, annotation, coco, image_entry, voc, voc_object, voc_xml


@pytest.mark.parametrize(
    ("chosen", "of_image", "of_object"),
    [
        (None, {}, {}),
        ("license,attributes", {"license": 3}, {"attributes.occluded": True}),
        ("all", {"license": 3, "place": "zoo"}, {"id": 1, "weight": 0.5, "attributes.occluded": True}),
    ],
)
def test_cocos_other_keys(tmp_path, chosen, of_image, of_object):
    images, objects = [image_entry(license=3, place="zoo")], [annotation(weight=0.5, attributes={"occluded": True})]
    record = Result(coco(tmp_path / "source", images, objects), fields=chosen).only
    assert (record.fields, record.annotation.objects[0].fields or {}) == (of_image, of_object)


def test_vocs_other_elements(tmp_path):
    attribute = "<attributes><attribute><name>plate</name><value>007</value></attribute></attributes>"
    about = "<folder>2007</folder><segmented>1</segmented><source><database>mine</database></source>"
    xml = voc_xml(about + voc_object(extra=f"<occluded>0</occluded><depth>2.5</depth>{attribute}"))
    record = Result(voc(tmp_path / "source", {"a": xml}), fields="all").only

    assert record.fields == {"folder": "2007", "segmented": 1, "source.database": "mine"}
    assert record.annotation.objects[0].fields == {"occluded": 0, "depth": 2.5, "attributes.plate": "007"}
