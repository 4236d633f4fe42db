"""A stored record, as arrays."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from PIL import Image

from transforms_lib.dataset.manifest import Contents
from transforms_lib.dataset.schema import fields_of
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import FLOAT_ENCODINGS, as_ppm, decode_png, decode_stored
from transforms_lib.images.geometry import Size
from transforms_lib.images.lazy_masks import LazyMasks
from transforms_lib.records import Annotation, EncodedRecord, Rle, Sample, object_of


class Record:
    """One image and its labels. Nothing is decoded until it is asked for."""

    origin: str | None = None  # its dataset's path, where ReadRecords gave it

    def __init__(self, encoded: EncodedRecord, contents: Contents, split: str | None = None) -> None:
        self.encoded, self.split = encoded, split
        self.annotation: Annotation = encoded.annotation
        self.id = self.annotation.id
        self.captions = self.annotation.captions
        self.tokens = self.annotation.tokens
        self.fields = fields_of(encoded, contents)  # the user's own, with None for those that this image lacks
        self._contents = contents

    def __eq__(self, other: object) -> bool:
        """Whether the two hold the same image and labels."""
        return isinstance(other, Record) and self.encoded == other.encoded

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        about = self.annotation
        return f"Record(id={self.id!r}, {about.width}x{about.height}, {len(about.objects)} objects)"

    def to_sample(self) -> Sample:
        """With the bytes of its image, to change and then write to another dataset."""
        if self.encoded.encoding in FLOAT_ENCODINGS:
            raise InputError(f"Record {self.id} holds normalised floats. First convert its dataset to --encoding png.")
        about, image = self.annotation, self.encoded.image
        image = as_ppm(self.pixels) if self.encoded.encoding == "raw" else image
        files: dict[str, Any] = {"image": image, "class_mask": self.encoded.class_mask}
        return Sample(
            self.split or "train",
            self.id,
            about.file_name,
            **files,
            width=about.width,
            height=about.height,
            objects=list(map(object_of, about.objects)),
            captions=list(self.captions),
            fields=dict(self.fields),
            wide_mask=bool(self._contents.wide_masks and self.encoded.class_mask),
        ).with_classes(about.classes)

    @property
    def size(self) -> Size:
        """Width and height, as stored."""
        return self.annotation.width, self.annotation.height

    @cached_property
    def pixels(self) -> np.ndarray:
        """H×W×3: uint8 RGB, or the normalised values of a float encoding."""
        return decode_stored(self.encoded.image, self.encoded.encoding, self.size)

    @cached_property
    def image(self) -> Image.Image | np.ndarray:
        """A Pillow image; for the float encodings, which Pillow can't hold, the same as `pixels`."""
        return self.pixels if self.encoded.encoding in FLOAT_ENCODINGS else Image.fromarray(self.pixels)

    @cached_property
    def boxes(self) -> np.ndarray:
        """float32 (N, 4): x1, y1, x2, y2 in stored pixels."""
        return np.array([item.box for item in self.annotation.objects], np.float32).reshape(-1, 4)

    @property
    def label(self) -> int | None:
        """The class of the whole image, in a dataset where no image has several."""
        return self.annotation.label if isinstance(self.annotation.label, int) else None

    @property
    def image_labels(self) -> list[int]:
        """All the classes of the whole image."""
        return list(self.annotation.labels or ()) if self.label is None else [self.label]

    @cached_property
    def labels(self) -> np.ndarray:
        """int64: one for each box, or else those of the whole image."""
        return np.array([item.label for item in self.annotation.objects] or self.image_labels, np.int64)

    @cached_property
    def object_fields(self) -> dict[str, list[Any]]:
        """For each of the objects' own fields, a value for each box."""
        objects = self.annotation.objects
        return {name: [item.fields[name] for item in objects] for name in self._contents.object_fields or ()}

    @cached_property
    def masks(self) -> np.ndarray | None:
        """uint8 (N, H, W) of 0 and 1, where the dataset has instance masks."""
        return None if self.lazy_masks is None else np.asarray(self.lazy_masks)

    @property
    def lazy_masks(self) -> LazyMasks | None:
        """The same, still encoded, for a transform to move."""
        rles = cast("list[Rle]", [item.mask for item in self.annotation.objects])  # one for each box, in their order
        return LazyMasks.of(rles, self.size) if self._contents.masks else None

    @cached_property
    def keypoints(self) -> np.ndarray | None:
        """float32 (N, K, 3) of x, y, visibility, where the dataset has keypoints."""
        if not self._contents.keypoints:
            return None
        flat = [item.keypoints for item in self.annotation.objects]
        return np.array(flat, np.float32).reshape(-1, self._contents.keypoints, 3)

    @cached_property
    def corners(self) -> np.ndarray | None:
        """float32 (N, 4, 2), where the dataset has oriented boxes. A corner may lie outside the image."""
        flat = [item.corners for item in self.annotation.objects]
        return np.array(flat, np.float32).reshape(-1, 4, 2) if self._contents.corners else None

    @cached_property
    def class_mask(self) -> np.ndarray | None:
        """uint8 (H, W) of class indices, with 255 for void, where this image has one. Or uint16, with 65,535."""
        return decode_png(self.encoded.class_mask) if self.encoded.class_mask else None
