"""CSV files whose cells stay text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_text(values: Iterable[str]) -> np.ndarray:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return np.array([f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text for text in values], object)


def encode_csv(rows: Iterable[tuple[object, ...]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def from_text(cell: str) -> str:
    """Without the apostrophe that `as_text` gave it."""
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip(" ").startswith(_FORMULA_STARTS) else cell
