"""A Hugging Face tokenizer, in the place of a vocabulary of words."""

import contextlib
import functools
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TOKENIZER = "tokenizer.json"
_CONFIGS = ("special_tokens_map.json", "tokenizer_config.json")  # the later wins
_EXPECTED = f"Give a {TOKENIZER}, its folder, or the name of a Hugging Face model that has one."
# Many models leave their special tokens to the defaults of a class in `transformers`, which no file states.
_USUAL = {
    "pad": ("[pad]", "<pad>", "<|pad|>", "<|padding|>"),
    "bos": ("[cls]", "<s>", "<bos>", "[bos]", "<|startoftext|>", "<|endoftext|>"),
    "eos": ("[sep]", "</s>", "<eos>", "[eos]", "<|endoftext|>"),
    "unk": ("[unk]", "<unk>"),
}


class SpecialIds(msgspec.Struct, frozen=True):
    """None for a token that the tokenizer lacks. Without one for padding, EOS pads, or else 0."""

    pad: int
    bos: int | None
    eos: int | None
    unk: int | None


class Subwords(Vocabulary):
    """Its special ids are known without the `tokenizers` package, which all else needs."""

    file_name = TOKENIZER

    def __init__(self, content: bytes, special_ids: SpecialIds) -> None:
        self._content, self.special_ids = content, special_ids
        self.pad_token_id, self.bos_token_id, self.eos_token_id, self.unk_token_id = astuple(special_ids)

    def __reduce__(self) -> tuple[object, ...]:
        return Subwords, (self._content, self.special_ids)

    def __bool__(self) -> bool:
        return True  # which `len` would load the tokenizer to tell

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subwords) and self.__reduce__() == other.__reduce__()

    @functools.cached_property
    def tokenizer(self) -> "Tokenizer":
        """It does not pad, as that is for a batch."""
        tokenizer = _parse(self._content)
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def _ids(self) -> dict[str, int]:  # type: ignore[override]
        return self.tokenizer.get_vocab()

    @functools.cached_property
    def tokens(self) -> list[str]:  # type: ignore[override]
        return [self.tokenizer.id_to_token(number) or "" for number in range(max(self._ids.values()) + 1)]

    @property
    def identity(self) -> object:
        return self._content.decode(), self.special_ids

    def encode(self, caption: str | Iterable[str]) -> list[int]:
        """With the special tokens that the tokenizer adds."""
        text, tokenizer = caption if isinstance(caption, str) else " ".join(caption), self.tokenizer
        try:
            return tokenizer.encode(text).ids
        except Exception as error:  # the library raises no narrower kind
            raise InputError(f"The tokenizer can't encode {text[:80]!r} ({error}). Give another --tokenizer.") from None

    def decode(self, ids: Iterable[int]) -> str:
        """The text, without special tokens."""
        return self.tokenizer.decode(list(map(self._checked, ids)))

    def to_json(self) -> bytes:
        return self._content

    @classmethod
    def load(cls, path: storage.PathLike) -> "Subwords":
        """From a tokenizer.json, its folder, or a model's name on the Hugging Face Hub."""
        content, configs = _read(str(path))
        try:
            tokenizer = _parse(content)
            stated = {key: value for config in configs for key, value in msgspec.json.decode(config).items()}
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path} is not a tokenizer ({error}). {_EXPECTED}") from None
        pad, bos, eos, unk = (_special_id(tokenizer, stated.get(f"{role}_token"), _USUAL[role]) for role in _USUAL)
        choices = ((tokenizer.padding or {}).get("pad_id"), pad, eos, 0)
        return cls(content, SpecialIds(next(number for number in choices if number is not None), bos, eos, unk))


def _library() -> types.ModuleType:
    try:
        import tokenizers
    except ImportError:
        raise InputError("A Hugging Face tokenizer needs shardwright's `tokenizers` extra. Install that.") from None
    return tokenizers


def _parse(content: bytes) -> "Tokenizer":
    return _library().Tokenizer.from_buffer(content)


def _special_id(tokenizer: "Tokenizer", stated: Any, usual: tuple[str, ...]) -> int | None:
    named = [stated["content"] if isinstance(stated, dict) else stated] if stated else []
    spellings = [*named, *(spelling for name in usual for spelling in (name, name.upper()))]
    return next((number for number in map(tokenizer.token_to_id, spellings) if number is not None), None)


def _read(name: str) -> tuple[bytes, list[str]]:
    """The tokenizer's file, and the configs that lie beside it."""
    path = storage.absolute(name)
    file = next(filter(storage.stat, (path, storage.join(path, TOKENIZER))), None)
    if not file and (path == name or name.endswith(".json")):
        raise InputError(f"There is no tokenizer at {path}. {_EXPECTED}")
    file = file or _download(name)
    configs = (storage.join(file.rpartition("/")[0], config) for config in _CONFIGS)
    return storage.read_text(file).encode(), [storage.read_text(config) for config in configs if storage.stat(config)]


def _download(name: str) -> str:
    _library()
    from huggingface_hub import hf_hub_download  # which comes with it
    from huggingface_hub.errors import EntryNotFoundError

    try:
        file = hf_hub_download(name, TOKENIZER)
        for config in _CONFIGS:
            with contextlib.suppress(EntryNotFoundError):
                hf_hub_download(name, config)
    except Exception as error:  # of the hub, the network or the name
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"--tokenizer {name} is no file, and can't be downloaded ({cause}). {_EXPECTED}") from None
    return file
