"""What the rows of several tables say of one image, as one sample. What a second file merely repeats counts once."""

import collections
import itertools

from msgspec.structs import replace

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Row
from transforms_lib.sources.files.finding import name_key

CLASSES_FIELD = "classes"  # for the classes of a whole image, where they are not to be its label


def with_classes(sample: Sample, names: list[str], place: str, settings: Settings) -> Sample:
    """From a file that gives classes to whole images."""
    if names or not sample.listed or sample.captions or settings.keep_unannotated or CLASSES_FIELD in settings.fields:
        return sample.with_classes(names)
    return sample.with_drop("missing_label", f"{place} gives no class")


def merge_rows(rows: list[Row], settings: Settings) -> Sample:
    """The rows come file by file, and are left as they are."""
    merged = _merged(rows) if len(rows) > 1 else replace(rows[0].sample)
    names = list(dict.fromkeys(name for row in rows for name in row.sample.classes))
    if names and CLASSES_FIELD in settings.fields:
        merged = replace(merged.with_classes([]), fields=merged.fields | {CLASSES_FIELD: names})
    elif len(names) > 1:
        merged = merged.with_classes(names)
    if merged.dropped:  # its image will not be sought, which is what gives an id
        merged.id = merged.id or merged.file_name or rows[0].part.name
        drops = [note for note in merged.notes if note.action == "dropped_image"]
        merged.notes = [note for note in merged.notes if note.action != "dropped_image"] + drops[:1]
    return merged


def _merged(rows: list[Row]) -> Sample:
    first = rows[0]
    for row in rows if first.sample.id else ():
        if name_key(row.sample.file_name) != name_key(first.sample.file_name):
            places = " and ".join(dict.fromkeys((first.part.file.path, row.part.file.path)))
            raise one_id_for_two_files(places, first.sample, row.sample)
    by_file = itertools.groupby(rows, lambda row: row.part.file.path)
    said = {path: _added_up([row.sample for row in own]) for path, own in by_file}
    fullest = max(said, key=lambda path: len(said[path].objects))
    merged = said.pop(fullest)
    for path, other in said.items():
        if not _repeats_objects(other, merged):
            raise counted_twice(*sorted((fullest, path)), sample=other)
        _add_what_is_new(merged, other)
    return merged


def counted_twice(*paths: str, sample: Sample) -> InputError:
    return InputError(
        f"Both {' and '.join(paths)} have objects for image {sample.id or sample.file_name} of split "
        f"{sample.split or 'train'!r}, which would count them twice. Give the one file that you mean as SOURCE."
    )


def one_id_for_two_files(places: str, first: Sample, second: Sample) -> InputError:
    return InputError(
        f"In {places}, image id {first.id} stands for both {first.file_name} and {second.file_name}, "
        "so its annotations could belong to either. Give each an id of its own."
    )


def _added_up(samples: list[Sample]) -> Sample:
    """Those of one file."""
    total = replace(
        next((sample for sample in samples if sample.objects), samples[0]),
        objects=[item for sample in samples for item in sample.objects],
        captions=[caption for sample in samples for caption in sample.captions],
        notes=[note for sample in samples for note in sample.notes],
    )
    for sample in samples:
        if sample.fields or sample.keypoint_names or sample.class_name or sample.width != total.width:
            _fill_gaps(total, sample)
    return total


def _repeats_objects(other: Sample, fullest: Sample) -> bool:
    """It may lack only as many as its bad rows explain."""
    if not other.objects:
        return True
    unread = sum(note.action == "dropped_object" for note in other.notes)
    return _shapes(other) <= _shapes(fullest) and len(other.objects) + unread >= len(fullest.objects)


def _shapes(sample: Sample) -> collections.Counter[str]:
    """To six digits, since formats round differently."""
    return collections.Counter(
        " ".join([repr(item.name), *(f"{value:g}" for value in item.box or ())]) for item in sample.objects
    )


def _add_what_is_new(merged: Sample, other: Sample) -> None:
    merged.captions += (collections.Counter(other.captions) - collections.Counter(merged.captions)).elements()
    known = collections.Counter(note.reason for note in merged.notes)
    for note in other.notes:
        known[note.reason] -= 1
        if known[note.reason] < 0:
            merged.notes.append(note)
    _fill_gaps(merged, other)


def _fill_gaps(sample: Sample, other: Sample) -> None:
    sample.fields = other.fields | sample.fields
    sample.keypoint_names = other.keypoint_names | sample.keypoint_names
    sample.class_name = sample.class_name or other.class_name
    sample.width, sample.height = sample.width or other.width, sample.height or other.height
