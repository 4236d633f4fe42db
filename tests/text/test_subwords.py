import json
import pickle

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from shardwright import InputError, open_dataset, verify
from tests.making import Result, checksums, coco, image_entry, put
from transforms_lib.text.subwords import Subwords

CAPTIONS = ["A dog on a skateboard.", "Two cats, asleep", "一只狗在草地上奔跑", "x"]


def trained(special=("[UNK]", "[CLS]", "[SEP]", "[PAD]")):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(CAPTIONS, trainers.BpeTrainer(special_tokens=list(special), show_progress=False))
    return tokenizer


def captioned(folder, captions=CAPTIONS):
    entries = [{"id": number, "image_id": number, "caption": text} for number, text in enumerate(captions)]
    return coco(folder, [image_entry(number) for number in range(len(captions))], entries)


def test_a_dataset_stores_the_tokenizers_own_tokens_and_reuses_them(tmp_path):
    tokenizer = trained()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    expected = {str(number): [tokenizer.encode(text).ids] for number, text in enumerate(CAPTIONS)}
    tokenizer.enable_padding(pad_id=3, length=40)
    file = put(tmp_path / "mine.json", tokenizer.to_str())

    first = Result(captioned(tmp_path / "source"), tokenizer=file)
    second = Result(tmp_path / "source", tokenizer=first.path, reuse=first.path)
    words = Result(tmp_path / "source", reuse=first.path)

    assert {key: record.tokens for key, record in first.records.items()} == expected
    assert (first.path / "tokenizer.json").read_bytes() == file.read_bytes()
    assert "vocab.json" not in checksums(first.path)
    assert verify(first.path)["ok"]
    assert not first.warnings
    vocabulary = pickle.loads(pickle.dumps(open_dataset(first.path).vocabulary))
    assert (vocabulary.pad_token_id, vocabulary.decode([*expected["1"][0], 3, 3])) == (3, "Two cats , asleep")
    assert (second.summary["shards_written"], second.summary["shards_reused"]) == (0, 2)
    assert words.records["3"].tokens[0][::2] == [1, 2]
    assert "another --tokenizer" in words.warnings


@pytest.mark.parametrize(
    ("special", "config", "pad"),
    [
        (("<s>", "<pad>", "</s>"), {}, 1),
        (("<s>", "<pad>", "!"), {"pad_token": {"content": "!"}}, 2),
        (("<unk>", "<|endoftext|>"), {"pad_token": None}, 1),
        ((), {}, 0),
    ],
)
def test_the_padding_id(tmp_path, special, config, pad):
    put(tmp_path / "tokenizer.json", "\ufeff" + trained(special).to_str())
    put(tmp_path / "tokenizer_config.json", json.dumps(config))

    assert Subwords.load(tmp_path).pad_token_id == pad


@pytest.mark.parametrize(("content", "message"), [(None, "no tokenizer at"), ('{"tokens": []}', "not a tokenizer")])
def test_another_file_is_refused(tmp_path, content, message):
    if content:
        put(tmp_path / "vocab.json", content)
    with pytest.raises(InputError, match=message):
        Subwords.load(tmp_path / "vocab.json")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "openai-community/gpt2"])
def test_a_named_tokenizer_agrees_with_transformers(data, name):
    from transformers import AutoTokenizer

    entries = json.loads((data / "captions/captions_val2017.json").read_text())["annotations"][:2000]
    captions = [*CAPTIONS, *(entry["caption"] for entry in entries)]
    ours, theirs = Subwords.load(name), AutoTokenizer.from_pretrained(name)

    assert list(map(ours.encode, captions)) == theirs(captions)["input_ids"]
    assert ours.pad_token_id == (theirs.pad_token_id if theirs.pad_token else theirs.eos_token_id)
