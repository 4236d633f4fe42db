"""The form in which a loader gives a caption: its stored token ids, its text, or another tokenizer's ids."""

import os
import tempfile
from typing import Any

from transforms_lib.dataset.reader import Dataset
from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.loaders.order import require_at_least
from transforms_lib.text.subwords import TOKENIZER, SpecialIds, Subwords
from transforms_lib.text.vocabulary import Vocabulary

Caption = str | list[int]


def stored_pad_id(dataset: Dataset) -> int:
    """Without reading the vocabulary."""
    special = dataset.manifest.special_token_ids
    return special.pad if special else Vocabulary.pad_token_id


class CaptionForm:
    def __init__(self, dataset: Dataset, text: bool, tokenizer: Any, max_length: int | None) -> None:
        if text and (tokenizer is not None or max_length is not None):
            raise InputError("text=True gives captions as they are stored. Leave out it, or tokenizer and max_length.")
        if max_length is not None:
            require_at_least(2, max_length=max_length)
        self.is_text, self._max_length = text, max_length
        self.vocabulary = None if tokenizer is None else _subwords(tokenizer)
        self.pad_id = self.vocabulary.pad_token_id if self.vocabulary else stored_pad_id(dataset)
        special = self.vocabulary.special_ids if self.vocabulary else dataset.manifest.special_token_ids
        self._end_id = special.eos if special else Vocabulary.eos_token_id

    def __call__(self, record: Record, number: int) -> Caption:
        if self.is_text:
            return record.captions[number]
        ids = self.vocabulary.encode(record.captions[number]) if self.vocabulary else record.tokens[number]
        if self._max_length is None or len(ids) <= self._max_length:
            return ids
        return [*ids[: self._max_length - 1], ids[-1]] if ids[-1] == self._end_id else ids[: self._max_length]


def _subwords(tokenizer: Any) -> Subwords:
    """From a name or a path, a tokenizer of `transformers`, or one of `tokenizers`."""
    if isinstance(tokenizer, Subwords):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return Subwords.load(tokenizer)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise InputError(
            f"tokenizer={type(tokenizer).__name__} has no tokenizer.json behind it. Give a fast Hugging Face "
            "tokenizer, its name or its file, or pass text=True and tokenize each batch yourself."
        )
    if backend is tokenizer:  # which does not say what its special tokens are for, any more than a file does
        with tempfile.TemporaryDirectory() as folder:
            backend.save(os.path.join(folder, TOKENIZER))
            return Subwords.load(folder)
    copied = type(backend).from_str(backend.to_str())
    copied.no_truncation()  # `transformers` leaves the last call's settings behind
    pad, bos, eos, sep, unk = (getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos", "sep", "unk"))
    end = sep if eos is None else eos
    return Subwords(copied.to_str().encode(), SpecialIds((end or 0) if pad is None else pad, bos, end, unk))
