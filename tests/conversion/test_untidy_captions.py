import pytest

from tests.making import Result, annotation, coco


def captioned(folder, *captions):
    entries = [{"id": number, "image_id": 1, "caption": text} for number, text in enumerate(captions)]
    return Result(coco(folder / "source", annotations=[annotation(), *entries]))


def test_a_blank_caption_is_left_out_and_logged(tmp_path):
    result = captioned(tmp_path, "", "A cat.", " \t\n", "\u00a0\u200b\ufeff")
    split = result.manifest["splits"]["train"]

    assert (result.only.captions, len(result.only.tokens)) == (["A cat."], 1)
    assert result.reasons == {"1": ["repaired empty_caption"] * 3}
    assert [split[key] for key in ("captions", "objects_read", "objects", "objects_dropped")] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("caption", "warns"),
    [
        ("一只猫坐在桌子上", True),
        ("猫がいる。", True),
        ("แมวนั่งอยู่บนโต๊ะไม้", True),
        ("一只 猫 坐在 桌子 上 。", False),
        ("고양이가 탁자 위에 앉아 있다.", False),
        ("A sign that says 出口.", False),
    ],
)
def test_a_script_without_spaces_gives_a_warning(tmp_path, caption, warns):
    assert ("--tokenizer" in captioned(tmp_path, caption).warnings) == warns
