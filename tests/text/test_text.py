import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, Vocabulary, tokenize
from transforms_lib.text import tokenizer


def test_tokens_equal_nltks_on_all_of_coco_val2017(data):
    expected = json.loads(gzip.decompress((data / "captions/tokens_val2017.json.gz").read_bytes()))
    captions = json.loads((data / "captions/captions_val2017.json").read_text())["annotations"]

    assert len(captions) == 25_014
    assert {str(item["id"]): tokenize(item["caption"]) for item in captions} == expected


PIECES = "a|Dog|mr|u.s|cannot|gonna|wanna|tis|n't|3|é|-|--|,|.|...| | |  |\n"


@settings(max_examples=1000)
@given(
    st.lists(
        st.sampled_from(
            [
                *[
                    "a",
                    "Dog",
                    "mr",
                    "u.s",
                    "cannot",
                    "gonna",
                    "wanna",
                    "tis",
                    "n't",
                    "3",
                    "é",
                    "-",
                    "--",
                    ",",
                    ".",
                    "...",
                ],
                " ",
                " ",
                "  ",
                "\n",
            ]
        ),
        max_size=7,
    )
)
def test_the_shortcut_agrees_with_nltk(pieces):
    text = "".join(pieces)
    split_sentences, split_words = tokenizer._nltk()
    assert tokenize(text) == [word for sentence in split_sentences(text.lower()) for word in split_words(sentence)]


def test_vocabulary(tmp_path):
    vocabulary = Vocabulary().extended({"dog": 2, "a": 5, "cat": 2, "rare": 1, "<unk>": 9}, min_count=2)

    assert vocabulary.tokens == ["<pad>", "<bos>", "<eos>", "<unk>", "a", "cat", "dog"]
    assert (vocabulary("dog"), vocabulary("rare")) == (6, vocabulary.unk_token_id)
    assert vocabulary.encode("A rare Dog") == [1, 4, 3, 6, 2]
    assert vocabulary.decode([1, 4, 3, 6, 2, 5, 0]) == "a <unk> dog"
    vocabulary.save(tmp_path / "vocab.json")
    assert Vocabulary.load(tmp_path / "vocab.json") == vocabulary
    with pytest.raises(InputError, match="-1 is not a token id"):
        vocabulary.decode([-1])


@pytest.mark.parametrize("content", ['{"tokens": ["a"]}', "[]", "a\nb"])
def test_another_file_is_not_a_vocabulary(tmp_path, content):
    (tmp_path / "vocab.json").write_text(content)
    with pytest.raises(InputError, match="not a vocabulary"):
        Vocabulary.load(tmp_path / "vocab.json")
