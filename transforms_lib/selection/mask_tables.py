"""From the indices in a source's class masks to the dataset's labels."""

from collections.abc import Collection, Mapping

import numpy as np

from transforms_lib.errors import InputError
from transforms_lib.images.resizing import VOID, void_for
from transforms_lib.selection.classes import ClassTable, Use, mask_meanings
from transforms_lib.sources.catalog import Catalog

MaskTables = dict[tuple[str, bool], tuple[bytes, bytes]]  # a Sample's two tables, by its source and its `wide_mask`


def mask_tables(catalog: Catalog, used: Collection[Use] | None, table: ClassTable, is_wide: bool) -> MaskTables:
    """`used` is None where joining the classes has worked out the meanings already."""
    meanings = catalog.mask_classes
    if meanings and used is not None:
        meanings = {"": mask_meanings(catalog, used)}
    return {
        (source, wide): (_labels(own, table, wide), _values(own, wide))
        for source, own in meanings.items()
        for wide in {is_wide, is_wide and max(own, default=0) >= VOID}
        if own
    }


def _values(meanings: Mapping[int, str], is_wide: bool) -> bytes:
    """With the background and the void, which need no name."""
    void = void_for(is_wide)
    values = sorted({0, void, *(index for index in meanings if 0 <= index < void)})
    return np.array(values, "<u2" if is_wide else "u1").tobytes()


def _labels(meanings: Mapping[int, str], table: ClassTable, is_wide: bool) -> bytes:
    """For each index of a source's class masks, its label in the table. Empty where every index is its own label.

    A class that the table lacks is void, but for a background of 0 that no class has taken.
    """
    void = void_for(is_wide)
    count = min(max(meanings, default=0), void - 1) + 1 if is_wide else VOID + 1
    names, labels = {item.name for item in table.classes}, list(range(count))
    for index, name in meanings.items():
        if name in names and 0 <= index < void:
            labels[index] = table.label_of(name)
            if not 0 <= labels[index] < void:
                raise InputError(
                    f"{name!r} has the label {labels[index]}, and a class mask holds only 0 to {void - 1}. "
                    "Number the classes with --classes FILE, with those of the masks first."
                )
        elif 0 < index < void or (index == 0 and any(item.label == 0 for item in table.classes)):
            labels[index] = void
    return b"" if labels == list(range(count)) else np.array(labels, "<u2" if is_wide else "u1").tobytes()
