"""What a target can't hold as it is stored. All of it is counted, and the summary says so."""

from collections.abc import Collection, Mapping

from transforms_lib.dataset.record import Record

MESSAGES = {
    "captions": "{count} captions are left out. Only --to coco holds them.",
    "image_labels": "The classes of {count} whole images are left out, since {title} labels only objects.",
    "class_masks": "{count} class masks are left out. Only --to voc holds them.",
    "masks": "{count} objects lose their masks. --to coco holds them, and so does --to yolo --task segment.",
    "keypoints": "{count} objects lose their keypoints. --to coco holds them, and so does --to yolo --task pose.",
    "flags": "{count} objects lose `difficult`, `truncated` or `pose`. Only --to voc holds those.",
    "fields": "{count} values of your own fields are left out. --to coco holds those not named like its own keys.",
    "float_pixels": "{count} images are stored as floats. Their normalisation is undone, and they have 8 bits.",
    "lossless_pixels": "{count} images become JPEG files of quality 100, since {title} has no others.",
    "crowds": "{count} crowds are left out, since YOLO would take each for one object.",
    "crowds_as_difficult": "{count} crowds are marked `difficult`, which is as near as VOC comes.",
    "background": "{count} objects of the background class are left out, since YOLO has no number for it.",
    "masks_joined": "{count} masks have holes or several parts. Each is one polygon, joined by seams of no width.",
    "masks_empty": "{count} objects have an empty mask, so the polygon is their box.",
    "boxes_moved": "{count} boxes are over a pixel from their masks' bounds, and YOLO takes a box from its polygon.",
    "unused_classes": "{count} classes have no objects, so VOC does not name them. Convert with --classes DATASET.",
    "control_characters": "{count} objects have control characters in their text, which XML forbids. Each is now _.",
    "renamed": "{count} images share a name or a number with another, so their file names end in @ and a number.",
}


def losses_in(record: Record, held: Collection[str]) -> dict[str, int]:
    """How much the record has of each kind of label that is not among those `held`."""
    about = record.annotation
    present = {
        "captions": len(about.captions),
        "image_labels": int(bool(record.image_labels)),
        "class_masks": int(bool(record.encoded.class_mask)),
        "masks": sum(bool(item.mask) for item in about.objects),
        "keypoints": sum(any(item.keypoints or ()) for item in about.objects),
        "flags": sum(item.difficult or item.truncated or item.pose != "Unspecified" for item in about.objects),
        "fields": _stated(about.fields) + sum(_stated(item.fields) for item in about.objects),
    }
    return {kind: count for kind, count in present.items() if kind not in held}


def _stated(fields: dict[str, object]) -> int:
    return sum(value is not None for value in fields.values())


def explain(losses: Mapping[str, int], title: str) -> list[str]:
    return [MESSAGES[kind].format(count=f"{count:,}", title=title) for kind, count in losses.items()]
