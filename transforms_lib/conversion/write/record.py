"""Make a record from a sample and its image file: turn, repair, resize and encode, each at most once."""

import dataclasses
import re
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace
from PIL import Image

from transforms_lib.conversion.reasons import MISSING
from transforms_lib.conversion.repairs import place_objects
from transforms_lib.conversion.step import Step, pack_result, with_result
from transforms_lib.dataset.manifest import Contents
from transforms_lib.errors import UnusableImageError
from transforms_lib.images import jpeg
from transforms_lib.images.class_masks import read_class_mask
from transforms_lib.images.decoding import SourceImage, refuse_if_larger
from transforms_lib.images.encoding import DTYPES, FLOAT_ENCODINGS, encode_png
from transforms_lib.images.geometry import Fit, Geometry, Size
from transforms_lib.images.normalization import Normalization
from transforms_lib.images.resizing import VOID, WIDE_VOID, grey_level, map_mask, resize, void_of
from transforms_lib.images.tiles import least_side
from transforms_lib.images.to_rgb import Flattening
from transforms_lib.records import Annotation, EncodedRecord, Note, Sample, StoredObject
from transforms_lib.settings.conversion import Settings


class Opened(NamedTuple):
    image: SourceImage
    flattening: Flattening
    turn: bool  # whether by its EXIF tag
    size: Size  # once it is turned
    frame: Size  # in which the objects were drawn

    def for_step(self, pixels: np.ndarray | None = None) -> Image.Image:
        """In the size of that frame. `pixels` spare a decoding."""
        image = self.image.decode(self.turn) if pixels is None else Image.fromarray(pixels)
        return image if image.size == self.frame else image.resize(self.frame)


class EncodedImage(NamedTuple):
    encoded: bytes
    class_mask: bytes | None
    geometry: Geometry
    frame: Size  # in which the objects were drawn
    sample: Sample  # in pixels of that frame, and as any step left it


@dataclasses.dataclass
class Renderer:
    settings: Settings
    contents: Contents
    step: Step | None = None

    def image(self, sample: Sample, data: bytes | None, notes: list[Note]) -> EncodedImage:
        """Adds the repairs to `notes`. Raises UnusableImageError."""
        opened = self.open(sample, data, notes)
        geometry = Fit.of(self.settings).geometry(opened.size)
        self.refuse_too_large(geometry, opened.frame)
        encoded, mask = self._encode(opened.image, opened.turn, geometry), self.class_mask(sample, opened, notes)
        class_mask = None if mask is None else encode_png(map_mask(mask, geometry, void_of(mask)))
        return EncodedImage(encoded, class_mask, geometry, opened.frame, self.finished(sample, opened, notes))

    def open(self, sample: Sample, data: bytes | None, notes: list[Note]) -> Opened:
        if data is None:
            raise UnusableImageError(MISSING, "is gone, or is a link to nothing")
        flattening = Flattening.of(self.settings, sample.pixel_range, sample.background)
        image = SourceImage(data, self.settings.max_pixels, flattening)
        stated = (sample.width, sample.height) if sample.width and sample.height else None
        turn = image.orientation != 1 and self._should_turn(image, stated, notes)
        size = image.upright_size if turn else image.stored_size
        frame = size if stated in (None, size) else self._settle_mismatch(stated or size, size, notes)
        return Opened(image, flattening, turn, size, frame)

    def finished(self, sample: Sample, opened: Opened, notes: list[Note], pixels: np.ndarray | None = None) -> Sample:
        """Once its image is encoded, so that nothing a step does to that is stored. `pixels` spare a decoding."""
        notes += (Note("repaired", *repair) for repair in opened.flattening.repairs.items())
        sample = sample.in_pixels(*opened.frame)
        if self.step:
            sample, earlier = self._after_step(self.step, opened, sample, pixels), len(sample.notes)
            notes += sample.notes[earlier:]
        return sample

    def _after_step(self, step: Step, opened: Opened, sample: Sample, pixels: np.ndarray | None) -> Sample:
        sample = replace(sample, width=opened.frame[0], height=opened.frame[1])
        if sample.step_result:
            return with_result(sample, sample.step_result)
        after = step(opened.for_step(pixels), sample)
        if after.where and not after.dropped:
            from transforms_lib.selection.where import after_step  # which loads DuckDB

            after = after_step(after)
        return replace(after, step_result=pack_result(sample, after))

    def record(self, image: EncodedImage, notes: list[Note]) -> EncodedRecord:
        """Adds the repairs and dropped objects to `notes`."""
        encoded, class_mask, geometry, frame, sample = image
        drawn = geometry._replace(source=frame)
        objects = place_objects(sample.objects, drawn, self.contents, notes, least_side(self.settings))
        return EncodedRecord(self.annotation(sample, geometry, objects), self.settings.encoding, encoded, class_mask)

    def annotation(self, sample: Sample, geometry: Geometry, objects: list[StoredObject]) -> Annotation:
        left, top, right, bottom = map(round, geometry.content)
        annotation = Annotation(
            sample.id,
            sample.file_name,
            *geometry.canvas,
            *geometry.source,
            scale=geometry.scale,
            offset=(float(geometry.offset[0]), float(geometry.offset[1])),
            content_width=right - left,
            content_height=bottom - top,
            objects=objects,
            captions=sample.captions,
            tokens=sample.tokens,
            fields=sample.fields,
        )
        if self.contents.multi_label:
            annotation.labels, annotation.names = sample.labels, sample.classes
        elif sample.class_name is not None:
            annotation.label, annotation.name = UNSET if sample.label is None else sample.label, sample.class_name
        return annotation

    def refuse_too_large(self, geometry: Geometry, frame: Size) -> None:
        refuse_if_larger(max(geometry.scaled, frame, key=lambda sides: sides[0] * sides[1]), self.settings.max_pixels)
        if excess := self.settings.excess(geometry.canvas):
            raise UnusableImageError("too_large", excess)

    def _should_turn(self, image: SourceImage, stated: Size | None, notes: list[Note]) -> bool:
        if self.settings.exif == "force":
            turn, why = True, "--exif is force"
        elif image.upright_size != image.stored_size and stated in (image.upright_size, image.stored_size):
            turn = stated == image.upright_size
            why = f"the annotation states the {'upright' if turn else 'stored'} size"
        else:
            turn = self.settings.exif == "apply"
            why = f"size can't settle it, and --exif is {self.settings.exif}"
        reason, done = ("exif_applied", "turned upright") if turn else ("exif_ignored", "left as stored")
        notes.append(Note("repaired", reason, f"EXIF orientation {image.orientation}, {done}: {why}"))
        return turn

    def _settle_mismatch(self, stated: Size, size: Size, notes: list[Note]) -> Size:
        """The frame that the objects were drawn in."""
        sizes = f"is {size[0]}x{size[1]}, but its annotation states {stated[0]}x{stated[1]}"
        if self.settings.size_mismatch == "drop":
            remedy = "use --size-mismatch rescale if the boxes are in the stated frame, or keep if in the image's"
            raise UnusableImageError("size_mismatch", f"{sizes}; {remedy}")
        rescale = self.settings.size_mismatch == "rescale"
        notes.append(Note("repaired", "size_rescaled" if rescale else "size_kept", f"the image {sizes}"))
        return stated if rescale else size

    def _encode(self, image: SourceImage, turn: bool, geometry: Geometry) -> bytes:
        settings = self.settings
        unchanged = geometry.is_identity and not turn
        if unchanged and (copied := image.as_it_is(settings.encoding, settings.trust_images)):
            return copied
        pixels = image.decode_quickly(geometry.scaled, turn) if self._takes_shortcuts else None
        if pixels is None:
            pixels = resize(image.decode(turn), geometry, settings.interpolation)
        return self.encoded(pixels, geometry)

    def encoded(self, pixels: np.ndarray, geometry: Geometry) -> bytes:
        """From pixels that have the geometry's scaled size."""
        settings = self.settings
        if settings.encoding in FLOAT_ENCODINGS:
            values = Normalization.of(settings).apply(geometry.place(pixels.astype(np.float32), settings.fill))
            return values.astype(DTYPES[settings.encoding]).tobytes()
        pixels = geometry.place(pixels, grey_level(settings.fill))
        if settings.encoding == "jpeg":
            return jpeg.encode(pixels, settings.quality)
        return encode_png(pixels) if settings.encoding == "png" else pixels.tobytes()

    @cached_property
    def _takes_shortcuts(self) -> bool:
        return (
            self.settings.encoding == "jpeg" and self.settings.interpolation == "bilinear" and not self.settings.exact
        )

    def class_mask(self, sample: Sample, opened: Opened, notes: list[Note]) -> np.ndarray | None:
        if not (self.contents.class_masks and sample.class_mask):
            return None
        mask, repair = read_class_mask(sample, self.settings.max_pixels, self.settings.reduce_zero_label)
        if mask.shape[::-1] not in (opened.size, opened.frame):
            raise UnusableImageError("bad_class_mask", f"has a class mask of {mask.shape[1]}x{mask.shape[0]}")
        if repair:
            notes.append(Note("repaired", "class_mask_repaired", repair))
        if self.contents.wide_masks and not sample.wide_mask:  # beside another source's
            mask = np.where(mask == VOID, np.uint16(WIDE_VOID), mask)
        return mask


def stated_size_in(detail: str) -> Size | None:
    """From the ledger's line about a mismatch of sizes."""
    return (int(found[1]), int(found[2])) if (found := re.search(r"states (\d+)x(\d+)", detail)) else None
