"""`nltk.word_tokenize(caption.lower())`, with no data to download."""

import functools
import re
from collections.abc import Callable, Sequence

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


def tokenize(caption: str) -> list[str]:
    """The words of a caption in lower case, with no BOS or EOS."""
    text = caption.lower()
    if _PLAIN.fullmatch(text) and not _SPLIT_BY_NLTK.search(text):
        return _PLAIN_TOKEN.findall(text)
    split_sentences, split_words = _nltk()
    return [word for sentence in split_sentences(text) for word in split_words(sentence)]


def tokenize_all(captions: Sequence[str]) -> list[list[str]]:
    return list(map(tokenize, captions))


@functools.cache
def _nltk() -> tuple[Callable[[str], list[str]], Callable[[str], list[str]]]:
    from nltk.tokenize import NLTKWordTokenizer, punkt  # here, since it is slow to import

    parameters = punkt.PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return punkt.PunktSentenceTokenizer(parameters).tokenize, NLTKWordTokenizer().tokenize
