import json
from collections import defaultdict

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from shardwright import (
    InputError,
    Resize,
    caption_loader,
    classification_loader,
    detection_loader,
    image_captions_loader,
)
from transforms_lib.loaders.tfdata import load

SMALL = {"transform": Resize((8, 8)), "train": False}
WORDS = ["a", "<s>", "</s>", "<unk>", "red", "green", "and", "<pad>", "circle", "."]


@pytest.fixture(scope="module")
def texts(sample):
    by_image = defaultdict(list)
    for item in json.loads((sample / "annotations/captions_val.json").read_text())["annotations"]:
        by_image[str(item["image_id"])].append(item["caption"])
    return by_image


@pytest.fixture(scope="module")
def shards(sample, converted):
    return converted(sample, preset="captions")


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """It pads with 7, and has a word for 0."""
    made = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    made.save(str(path))
    return path


def wrapped(path):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=str(path), pad_token="<pad>", eos_token="</s>")


def test_text_comes_as_it_is_stored(shards, texts):
    loader = image_captions_loader(shards, "val", text=True, **SMALL)
    assert dict(zip(loader.ids(), next(iter(loader))[1], strict=True)) == texts
    loader = caption_loader(shards, "val", text=True, **SMALL)
    [(_, captions)] = loader
    assert sorted(zip(loader.ids(), captions, strict=True)) == sorted((id, text) for id in texts for text in texts[id])


@pytest.mark.parametrize("max_length", [None, 7])
@pytest.mark.parametrize("form", [wrapped, str, lambda path: Tokenizer.from_file(str(path))])
def test_a_tokenizer_gives_the_batch_that_transformers_does(shards, tokenizer, form, max_length):
    [(_, captions)] = caption_loader(shards, "val", text=True, **SMALL)
    loader = caption_loader(shards, "val", tokenizer=form(tokenizer), max_length=max_length, **SMALL)
    [(_, targets, lengths)] = loader
    expected = wrapped(tokenizer)(captions, padding=True, truncation=bool(max_length), max_length=max_length)
    assert (targets.tolist(), lengths) == (expected["input_ids"], np.sum(expected["attention_mask"], 1).tolist())
    assert loader.vocabulary.tokens == WORDS


def test_both_frameworks_pad_with_the_id_of_a_stored_tokenizer(sample, converted, tokenizer):
    path = converted(sample, split=["val"], resize="stretch", size=8, tokenizer=str(tokenizer))
    [(_, captions)], [(_, targets, _)] = (caption_loader(path, text=text, **SMALL) for text in (True, False))
    [(_, of_tensorflow, _)] = load(path, kind="caption", train=False, resize=8)
    expected = wrapped(tokenizer)(captions, padding=True)["input_ids"]
    assert targets.tolist() == of_tensorflow.numpy().tolist() == expected and (targets == 7).any()


def test_max_length_keeps_the_end_of_a_stored_caption(shards):
    [(_, whole, _)], [(_, cut, lengths)] = (caption_loader(shards, "val", max_length=n, **SMALL) for n in (None, 5))
    assert torch.equal(cut[:, :4], whole[:, :4]) and (cut[:, 4] == 2).all() and set(lengths) == {5}


def test_one_caption_of_each_image_is_chosen_anew_each_epoch(shards, texts):
    loader = caption_loader(shards, "val", 3, text=True, captions="one", transform=Resize((8, 8)))

    def epoch(number):
        loader.set_epoch(number)
        return sorted(zip(loader.ids(), (text for _, batch in loader for text in batch), strict=True))

    epochs = [epoch(number) for number in range(12)]
    assert all([id for id, _ in each] == sorted(texts) for each in epochs) and epoch(0) == epochs[0]
    assert len(set(map(tuple, epochs))) > 9
    assert set().union(*epochs) == {(id, text) for id in texts for text in texts[id]} and len(loader) == 3


def test_fields_come_last_with_a_row_for_each_item(sample, converted):
    def step(image, sample):
        number = int(sample.id)
        sample = sample.with_fields(vector=np.float32([number, -number]))
        return sample.with_fields(number=number, name=sample.id, odd=number if number % 2 else None, half=number / 2)

    path = converted(sample, split=["val"], resize="stretch", size=8, step=step)
    loader = caption_loader(path, fields=["number", "name", "odd", "half"], **SMALL)
    [(_, _, _, fields)], numbers = loader, list(map(int, loader.ids()))
    assert fields["number"].tolist() == (fields["half"] * 2).tolist() == numbers and fields["name"] == loader.ids()
    assert fields["odd"] == [number if number % 2 else None for number in numbers]
    [(_, _, _, fields)] = caption_loader(path, fields="vector", **SMALL)
    assert fields["vector"].tolist() == [[number, -number] for number in numbers]
    [(_, targets)] = detection_loader(path, fields="half")
    assert [target["half"].item() * 2 for target in targets] == [int(target["id"]) for target in targets]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": True, "max_length": 9}, "as they are stored"),
        ({"max_length": 1}, "max_length=1"),
        ({"captions": 2}, '"one"'),
        ({"tokenizer": len}, "no tokenizer.json"),
        ({"fields": ["blur"]}, "no field 'blur'"),
    ],
)
def test_bad_options_are_refused(shards, options, message):
    with pytest.raises(InputError, match=message):
        caption_loader(shards, "val", **options)


def test_an_option_of_captions_is_refused_elsewhere(colours):
    with pytest.raises(InputError, match="text= does nothing"):
        classification_loader(colours(), text=True)
