"""File names that every system takes, from any text."""

import re
import unicodedata

_LONGEST_STEM = 200  # bytes, of the 255 that file systems allow
_UNUSUAL = re.compile(r"[^\w.()+-]")
# Windows' devices, and the text files in which YOLO's tools look for classes and splits.
_RESERVED = re.compile(
    r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?|classes|class_names|labels|(?:train|val|valid|validation|test|eval|holdout)(?:20\d\d)?",
    re.IGNORECASE,
)


def _spelt_safely(character: re.Match[str]) -> str:
    """Many scripts write their vowels as marks."""
    return character[0] if unicodedata.category(character[0]).startswith("M") else "_"


def folded(name: str) -> str:
    """The same for names that macOS or Windows takes for one."""
    return unicodedata.normalize("NFKC", name.upper().casefold())


def safe_stem(name: str) -> str:
    stem = _UNUSUAL.sub(_spelt_safely, unicodedata.normalize("NFC", name))
    stem = stem.encode()[:_LONGEST_STEM].decode(errors="ignore")
    return f"_{stem}" if stem[:1] in ".-" or _RESERVED.fullmatch(stem) else stem
