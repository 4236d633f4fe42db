"""Signs of labels that no source reads. While there is one, images are not taken for classes, or for unlabelled."""

import contextlib
import re
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError, UnusableImageError
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.files.folders import is_named_for_masks
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Part, is_documentation, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.splits import split_of

_TEXT = (".json", ".jsonl", ".ndjson", ".xml", ".txt", ".csv", ".tsv", ".token")
_BINARY = (".mat", ".xlsx", ".xls", ".ods", ".npy", ".npz", ".pkl", ".pickle", ".h5")
_FILES_PEEKED = 60
_MOST_FOLDERS, _LEAST_MASKS = 12, 3  # of a layout that has masks beside its images
_IMAGE_NAME = b"(?i:%s)" % "|".join(map(re.escape, sorted(IMAGE_EXTENSIONS))).encode()
_WITH_COORDINATES = re.compile(_IMAGE_NAME + rb"[^\n]{0,80}?(?:[ \t,;]+-?\d[\d.]*){4}")
_LABEL_KEY = re.compile(rb'(?i)["<](?:b?box(?:es)?|points|polygons?|segmentation|captions?|sentences|objects?)[">\s]')


class Layout(NamedTuple):
    title: str
    name: str  # a pattern for the path of its label file
    content: bytes  # and one for what that holds
    remedy: str


_LAYOUTS = (
    Layout("CreateML's JSON", r"\.json$", rb'(?s)^\s*\[.*"annotations?"\s*:.*"coordinates"\s*:', "Export it as COCO."),
    Layout("Supervisely's JSON", r"\.json$", rb'"classTitle"\s*:', "Export it as COCO, VOC or YOLO."),
    Layout("Ultralytics' NDJSON", r"\.(?:ndjson|jsonl)$", rb'^[^\n]*"type"\s*:\s*"dataset"', "Export it as YOLO."),
    Layout("Roboflow's text for Keras", r"_annotations\.txt$", rb"\d,\d+,\d+,\d+,\d", "Export it as COCO or YOLO."),
    Layout("MOT's tracks", r"(?:^|/)gt/gt\.txt$", rb"^\s*\d+\s*,\s*-?\d+\s*,", "Export its frames as COCO."),
    Layout("ICDAR's text boxes", r"(?:^|/)gt_[^/]*\.txt$", rb"^(?:\s*-?\d+[ ,]){4}", "Write its boxes as COCO."),
)


def refuse_known_layout(overview: Overview, only: str | None = None) -> None:
    """`only` limits the search to the file of that name."""
    files = [part for part in overview.examples(*_TEXT) if only in (None, part.name)]
    for layout in _LAYOUTS:
        for part in [part for part in files if re.search(layout.name, part.name)][:_FILES_PEEKED]:
            if re.search(layout.content, part.peek()):
                raise InputError(f"{part.file.path} is {layout.title}, which can't be read. {layout.remedy}")


def refuse_signs_of_labels(overview: Overview, classes: int) -> None:
    """`classes` is how many the folders would give."""
    files = [part for part in overview.examples(*_TEXT) if not is_documentation(part.name)][:_FILES_PEEKED]
    files += overview.examples(*_BINARY)[:1] if classes == 1 else []
    ignoring = f"To ignore it, give --source-format {'folder' if classes else 'images'}."
    for part in files:
        is_among_classes = classes > 1 and bool(split_of(part.name.rpartition("/")[0] + "/"))  # as in Tiny ImageNet
        if classes == 1 or (not is_among_classes and _holds_labels(part)):
            raise InputError(
                f"{part.file.path} may hold the images' labels, but is in no format that can be read. Export them in "
                f"one that --source-format lists. {ignoring if classes else ''}".strip()
            )
    if mask := _mask_among_images(overview):
        raise InputError(
            f"{mask.file.path} looks like a class mask, and not like an image of a class. Put the masks in a folder "
            f"`masks`, beside one called `images`, under their images' names. {ignoring}"
        )


def _holds_labels(part: Part) -> bool:
    text = part.peek()
    return bool(_WITH_COORDINATES.search(text) or (re.search(_IMAGE_NAME, text) and _LABEL_KEY.search(text)))


def _mask_among_images(overview: Overview) -> Part | None:
    """One of a folder that has as many files as another, which holds pictures of the same size."""
    groups = {key: group for key, group in overview.groups.items() if key[1] in IMAGE_EXTENSIONS}
    for (folder, suffix), group in sorted(groups.items()) if len(groups) <= _MOST_FOLDERS else ():
        is_named = is_named_for_masks(folder.rpartition("/")[2])
        twins = [other for key, other in groups.items() if key[0] != folder and other.files == group.files]
        has_namesake = any(_stems(group.largest) == _stems(other.largest) for other in twins) and group.files > 1
        if suffix in (".jpg", ".jpeg") or not twins or not (is_named or has_namesake or group.files >= _LEAST_MASKS):
            continue
        size, is_mask = _opened(group.largest[0], is_named)
        looks = (_opened(other.largest[0], True) for other in twins) if is_mask else ()
        if any(not is_flat and (is_named or own == size) for own, is_flat in looks):
            return group.largest[0]
    return None


def _stems(parts: list[Part]) -> set[str]:
    return {stem_of(part.name) for part in parts}


def _opened(part: Part, may_be_colored: bool) -> tuple[tuple[int, int] | None, bool]:
    """Its size, and whether it could be a mask."""
    from transforms_lib.images.class_masks import ClassMask  # the codecs are slow to load, and seldom needed
    from transforms_lib.images.decoding import SourceImage

    with contextlib.suppress(UnusableImageError, FileNotFoundError):
        data = storage.content(part.file)
        image, mask = SourceImage(data, Settings.max_pixels), ClassMask(data, Settings.max_pixels)
        is_plain = not image.may_be_transparent and (may_be_colored or not mask.is_colored)
        return image.stored_size, is_plain and mask.is_flat and mask.has_few_values
    return None, False
