"""The user's own fields in a batch."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from transforms_lib.dataset.reader import Dataset
from transforms_lib.errors import InputError

_DTYPES = {"bool": np.bool_, "int": np.int64, "float": np.float64}


class Fields:
    """The chosen fields of images, and of objects where the batch has objects."""

    def __init__(self, dataset: Dataset, names: Sequence[str] | str, with_objects: bool) -> None:
        contents = dataset.manifest.contents
        of_images, of_objects = contents.fields or {}, (with_objects and contents.object_fields) or {}
        known = list(of_images | of_objects)
        names = [names] if isinstance(names, str) else list(names)
        names = known if names == ["all"] and "all" not in known else names
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{dataset.path} has no field {unknown[0]!r} of {'images or objects' if with_objects else 'images'}. "
                + (f"Choose from: {', '.join(known)}." if known else "Convert with --fields.")
            )
        self.of_images = {name: of_images[name] for name in names if name in of_images}
        self.of_objects = {name: of_objects[name] for name in names if name in of_objects}

    def __bool__(self) -> bool:
        return bool(self.of_images or self.of_objects)

    def keys(self, taken: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
        """In a target, of images and of objects: a field's name, or where that is taken, its key in tf.data."""
        clashing = {*taken, *(self.of_images.keys() & self.of_objects.keys())}
        return (
            {name: f"field/{name}" if name in clashing else name for name in self.of_images},
            {name: f"object_field/{name}" if name in clashing else name for name in self.of_objects},
        )


def column(values: Any, kind: str) -> Any:
    """An array where one can hold them: a float that is lacking is NaN, and other types have no such value."""
    if kind not in _DTYPES or not isinstance(values, list) or (kind != "float" and None in values):
        return values
    return np.array(values, _DTYPES[kind])
