"""Every reason that the ledger gives, what a user can do about it, and which drops are tried again."""

from collections.abc import Iterable

from transforms_lib import storage
from transforms_lib.dataset.manifest import LedgerLine, ReasonCount
from transforms_lib.records import Sample
from transforms_lib.selection.filters import FILTERED

REMEDIES = {
    "missing_image": "Restore the file, or give its folder with --images.",
    "ambiguous_image": "Put the folder in the annotation's file name, or narrow the search with --images.",
    "dead_link": "None needed, if the image has left the web.",
    "fetch_failed": "It may pass, so a run with --reuse or --overwrite tries it again. See --timeout and --per-host.",
    "not_an_image": "None needed, if the image has left the web.",
    "opted_out": "None: the site asks that the image not be used in this way.",
    "wrong_checksum": "The image has changed since the table was made. To take it anyway, empty its checksum.",
    "download_too_large": "Download it yourself, and name the file in a table.",
    "bad_url": "Give an address that starts with http:// or https://.",
    "private_address": "If you trust the table, allow such addresses with --allow-private.",
    "corrupt_image": "Replace the file with a whole JPEG, PNG, WebP, BMP, GIF, TIFF or AVIF.",
    "too_large": "Raise --max-pixels if the image is real. One that is too wide for JPEG needs --encoding png.",
    "needs_heic_extra": "Install shardwright's `heic` extra, and run again with --rewrite.",
    "pixel_range": "Give the values of black and of white with --pixel-range LOW,HIGH.",
    "alpha_dropped": "None needed. Without --background none, the image lies on a ground that it shows against.",
    "alpha_ignored": "None needed.",
    "other_background": "None needed. --background V lays every image on one grey.",
    "low_score": "Lower --conf to keep these.",
    "empty_caption": "Give the caption some text, or delete it.",
    "size_mismatch": "Use --size-mismatch rescale if the boxes are in the stated frame, or keep if in the image's.",
    "missing_xml": "Restore the XML, or write the image as a negative with --keep-unannotated.",
    "bad_xml": "Correct the file at that line.",
    "missing_label": "Restore the label file, or write the image as a negative with --keep-unannotated.",
    "bad_label": "Correct the file at that place.",
    "bad_line": "Correct that line or row.",
    "bad_record": "Download or write that shard again.",
    "unsupported_shape": "Draw it as a box or a polygon, if it is an object.",
    "ignore_region": "None needed.",
    "bad_class_mask": "Save the mask as a palette or grey PNG of the image's size, or list its colours in a table. "
    "Name every value, from 0, in class_names.txt.",
    "class_mask_repaired": "None needed, if these are smoothed edges. Else add the colour to the table.",
    "several_classes": "Give each object one class, or carry them all as a list with --fields classes.",
    "field_left_out": "Carry it with --fields all.",
    "no_objects": "Leave out --drop-empty to keep these.",
    "class_not_chosen": "Add the name to the --classes file to keep these.",
    "not_chosen": "Add the id to the --only file to keep these.",
    "excluded": "Take the id out of the --exclude file to keep these.",
    "removed": "None needed. It stays out of every dataset that reuses this one.",
    "too_small": "Lower --min-size to keep these.",
    "box_too_small": "Lower --min-box to keep these.",
    "caption_too_long": "Raise --max-words to keep these.",
    "captions_too_long": "Raise --max-words to keep these.",
    "duplicate": "None needed. The ledger names the copy that was kept.",
    "where_false": "Change --where to keep these.",
    "contaminated": "None needed. The ledger names the image that each is a copy of.",
    "over_limit": "Raise --limit to keep these.",
    "unknown_image": "Add the image to the file's `images`.",
    "caption_of_unknown_image": "Add the image to the file's `images`.",
    "unknown_category": "Add the category to the file's `categories`, or name the object.",
    "invalid_box": "Give the box four finite numbers.",
    "empty_box": "Give the box a width and a height, or delete it.",
    "box_outside": "Check that the annotation belongs to this image.",
    "cropped_away": "Use a larger --crop or none, or a smaller --bucket-step.",
    "in_no_tile": "Give a larger --tile, or a lower --min-visible.",
    "box_clipped": "None needed, unless there are many: then check the stated sizes.",
    "corners_swapped": "None needed.",
    "box_from_mask": "None needed.",
    "empty_mask": "Give the object a polygon or RLE of the image's size.",
    "only_box_kept": "To store masks, keypoints or oriented boxes, convert the tool's export as a source of its own.",
    "polygon_left_out": "Give each polygon three whole points or more.",
    "keypoints_left_out": "Give x, y and visibility as finite numbers for each keypoint.",
    "keypoint_outside": "None needed, unless there are many: then check the stated sizes.",
    "field_not_finite": "None needed, if NaN or infinity stands for no value.",
    "exif_applied": "Look at a few with `shardwright inspect --html`; if the boxes are off, use --exif ignore, "
    "or where the annotation states the upright size, state the stored one.",
    "exif_ignored": "Look at a few with `shardwright inspect --html`; if the boxes are off, use --exif force, "
    "with --size-mismatch rescale if they are scaled to the stated size, or keep if not.",
    "size_rescaled": "None needed.",
    "size_kept": "None needed.",
}
# The drops that `max_dropped` does not count.
ASKED_FOR = FILTERED.union(
    ("no_objects", "class_not_chosen", "box_too_small", "cropped_away", "in_no_tile", "ignore_region", "low_score")
)
MISSING = "missing_image"
# The web loses these all the time, so the default of `max_dropped` allows up to half of a split.
NOT_FETCHED = frozenset(
    "dead_link fetch_failed not_an_image opted_out wrong_checksum download_too_large bad_url private_address".split()  # noqa: SIM905
)


def merge_reasons(counts: Iterable[ReasonCount]) -> list[ReasonCount]:
    """One entry for each reason, the commonest first, the same whatever the order of the input."""
    merged: dict[tuple[str, str], ReasonCount] = {}
    for item in counts:
        total = merged.setdefault((item.action, item.reason), ReasonCount(item.action, item.reason, 0, item.example))
        total.count += item.count
        total.example = min(total.example, item.example)
    return sorted(merged.values(), key=lambda item: (-item.count, item.action, item.reason))


def was_listed(file: storage.File | None) -> bool:
    """A link to nothing has no stamp."""
    return bool(file and file.stamp)


def changed_file(sample: Sample) -> str | None:
    """One of the sample's files that no longer has the length that it was listed with."""
    for file in (sample.image, sample.class_mask):
        if file and file.stamp and file == storage.File(file.path, file.size, file.stamp):  # and not a part of one
            now = storage.stat(file.path)
            if now is None or now.size != file.size:
                return "image" if file is sample.image else "class mask"
    return None


def has_vanished(samples: Iterable[Sample], ledger: Iterable[LedgerLine]) -> bool:
    """Whether a shard's ledger misses an image that this run has listed."""
    missing = {line.id for line in ledger if line.reason == MISSING}
    return any(sample.id in missing and not sample.dropped and was_listed(sample.image) for sample in samples)
