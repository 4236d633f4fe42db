"""The numbers of words."""

from collections.abc import Iterable, Mapping

import msgspec

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.text.tokenizer import tokenize

SPECIAL_TOKENS = ("<pad>", "<bos>", "<eos>", "<unk>")


class _Saved(msgspec.Struct):
    tokens: list[str]


class Vocabulary:
    """Tokens in the order of their ids. Call it with a word to get the word's id, or that of `<unk>`."""

    file_name = "vocab.json"  # in a dataset
    pad_token_id, bos_token_id, eos_token_id, unk_token_id = range(4)

    def __init__(self, tokens: Iterable[str] = SPECIAL_TOKENS) -> None:
        self.tokens = list(tokens)
        self._ids = {token: number for number, token in enumerate(self.tokens)}
        if tuple(self.tokens[:4]) != SPECIAL_TOKENS or len(self._ids) != len(self.tokens):
            raise InputError(f"A vocabulary starts with {', '.join(SPECIAL_TOKENS)} and has no token twice.")

    def extended(self, counts: Mapping[str, int], min_count: int = 1) -> "Vocabulary":
        """With the words that it lacks appended, by falling count and then by alphabet."""
        new = [word for word, count in counts.items() if count >= min_count and word not in self]
        return Vocabulary(self.tokens + sorted(new, key=lambda word: (-counts[word], word)))

    def __call__(self, word: str) -> int:
        return self._ids.get(word, self.unk_token_id)

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, word: object) -> bool:
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.tokens == other.tokens

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} tokens)"

    @property
    def identity(self) -> object:
        """For a fingerprint."""
        return self.tokens

    def encode(self, caption: str | Iterable[str]) -> list[int]:
        """The ids of a caption, or of its words, between BOS and EOS."""
        words = tokenize(caption) if isinstance(caption, str) else caption
        return [self.bos_token_id, *map(self, words), self.eos_token_id]

    def decode(self, ids: Iterable[int]) -> str:
        """The words up to the first EOS, joined by spaces, without padding or BOS."""
        words = []
        for number in map(self._checked, ids):
            if number == self.eos_token_id:
                break
            if number not in (self.pad_token_id, self.bos_token_id):
                words.append(self.tokens[number])
        return " ".join(words)

    def _checked(self, number: int) -> int:
        if not 0 <= int(number) < len(self):
            raise InputError(f"{int(number)} is not a token id: this vocabulary has {len(self)} tokens.")
        return int(number)

    def to_json(self) -> bytes:
        return msgspec.json.encode(_Saved(self.tokens)) + b"\n"

    def save(self, path: storage.PathLike) -> None:
        storage.write(storage.absolute(path), self.to_json())

    @classmethod
    def load(cls, path: storage.PathLike) -> "Vocabulary":
        content = storage.read_text(storage.absolute(path))
        try:
            return cls(msgspec.json.decode(content, type=_Saved).tokens)
        except (msgspec.DecodeError, InputError) as error:
            raise InputError(f"{path} is not a vocabulary ({error}). Give a dataset's vocab.json.") from None
