"""`nltk.word_tokenize(caption.lower())`, with no data to download."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# The abbreviations that NLTK's trained English sentence splitter knows (Kiss and Strunk, 2006).
# On lower-case text, they are all of its training that matters.
_ABBREVIATIONS = """
a.a a.c a.d a.g a.h a.m a.m.e a.s a.t adm ala ariz aug ave b.f b.v bros c c.i.t c.o.m.b c.v calif chg cie co
col colo conn corp cos ct d d.c d.h d.w dec dr e e.f e.h e.l e.m f f.g f.j feb fla fri ft g g.d g.f g.k ga gen
h h.c h.f h.m i.m.s ill inc j.b j.c j.j j.k j.p j.r jan jr k kan ky l l.a l.f l.p lt ltd m m.b.a m.d.c m.j maj
messrs mg mich minn mr mrs ms n n.c n.d n.h n.j n.m n.v n.y nev nov oct ok okla ore p p.a.m p.m pa ph.d prof r
r.a r.h r.i r.j r.k r.t rep reps s s.a s.a.y s.c s.g s.p.a s.s sen sep sept sr st sw t t.j tenn tues u.k u.n
u.s u.s.a u.s.s.r v va vs vt w w.c w.r w.va w.w wash wed wis yr
"""

# Most captions are plain words and commas with at most a final full stop, which NLTK only splits apart.
_PLAIN = re.compile(r"\s*[a-z]+(?:(?:,? +|-)[a-z]+)* ?\.?\s*", re.ASCII)
_SPLIT_BY_NLTK = re.compile("cannot|gimme|gonna|gotta|lemme|wanna")
_PLAIN_TOKEN = re.compile(r"[a-z-]+|[,.]")

# NLTK's time can grow with the square of a text's length, so a very long one is cut between plain words.
_LONGEST_WHOLE = 10_000
_PART = re.compile(r".{1,1000}\Z|.{1,998}[a-z] (?=[a-z])|.{1,1000}\s|.{1000}", re.DOTALL)

_HAN_AND_KANA = r"[\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f\U00020000-\U0003ffff]"
_THAI_AND_OTHERS = r"[\u0e00-\u109f\u1780-\u17ff]"  # Lao, Tibetan, Burmese and Khmer
_UNSPACED_SCRIPT = re.compile(f"{_HAN_AND_KANA}|{_THAI_AND_OTHERS}")
_SEVERAL_WORDS = re.compile(f"{_HAN_AND_KANA}{{5}}|{_HAN_AND_KANA}[、。，！？]|{_THAI_AND_OTHERS}{{12}}")


def tokenize(caption: str) -> list[str]:
    """The words of a caption in lower case, with no BOS or EOS."""
    text = caption.lower()
    if _PLAIN.fullmatch(text) and not _SPLIT_BY_NLTK.search(text):
        return _PLAIN_TOKEN.findall(text)
    split_sentences, split_words = _nltk()
    parts = _PART.findall(text) if len(text) > _LONGEST_WHOLE else [text]
    return [word for part in parts for sentence in split_sentences(part) for word in split_words(sentence)]


def tokenize_all(captions: Sequence[str], split: Callable[[str], list[Any]] = tokenize) -> list[list[Any]]:
    return list(map(split, captions))


def unspaced_warnings(counts: Mapping[str, int]) -> list[str]:
    """From each token's count. Text that was spaced has few long tokens."""
    own = {token: count for token, count in counts.items() if not token.isascii() and _UNSPACED_SCRIPT.search(token)}
    long = {token: count for token, count in own.items() if _SEVERAL_WORDS.search(token)}
    if 4 * sum(long.values()) <= sum(own.values()):
        return []
    return [
        f"Some captions are in a script without spaces, so a whole phrase is one token, such as {min(long)[:30]!r}. "
        "Give a subword tokenizer, as in --tokenizer google-bert/bert-base-multilingual-cased."
    ]


@functools.cache
def _nltk() -> tuple[Callable[[str], list[str]], Callable[[str], list[str]]]:
    from nltk.tokenize import NLTKWordTokenizer, punkt  # here, since it is slow to import

    parameters = punkt.PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return punkt.PunktSentenceTokenizer(parameters).tokenize, NLTKWordTokenizer().tokenize
