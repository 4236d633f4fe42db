"""Label Studio's own exports of an image project: JSON, JSON-MIN and CSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from transforms_lib.errors import InputError, some_of
from transforms_lib.iterables import grouped
from transforms_lib.records import Sample
from transforms_lib.sources.bases.image_rows import with_classes
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.catalog import Catalog, Examples
from transforms_lib.sources.files.finding import FolderNames, ImageFinder, name_key
from transforms_lib.sources.files.listing import Listings, Part, extension
from transforms_lib.sources.formats.label_studio.tasks import Task, controls_of, read_tasks
from transforms_lib.sources.parsers.shapes import drop_object
from transforms_lib.sources.splits import is_usual_split
from transforms_lib.sources.values import to_name
from transforms_lib.storage.base import File

_FULL = re.compile(rb'"from_name"\s*:|"was_cancelled"\s*:|"total_annotations"\s*:')
_ANNOTATION_ID = re.compile(rb"\bannotation[_ ]?id\b", re.IGNORECASE)
_LEAD_TIME = re.compile(rb"\blead[_ ]?time\b", re.IGNORECASE)
_FLAT_REGION = re.compile(rb'"(?:rectangle|polygon|ellipse|keypoint|brush)labels"+\s*:\s*\[')
_NOT_A_LIST = re.compile(rb"\s*\{")
_UPLOAD_PREFIX = re.compile(r"^(?:[0-9a-f]{8}(?:-|__))+")


def uploaded_key(name: str) -> str:
    """An upload gets a prefix, and loses its spaces and punctuation."""
    return _UPLOAD_PREFIX.sub("", re.sub(r"[^-\w.]", "", name_key(name).replace(" ", "_")))


class _Uploads(ImageFinder):
    """Also finds an image under the name that it had before it was uploaded."""

    def __init__(self, files: Iterable[File], roots: Sequence[str], folder_names: FolderNames) -> None:
        self._files = list(dict.fromkeys(files))
        super().__init__(self._files, roots, folder_names)

    def by_name(self, stated: str, folder: str) -> list[File]:
        if found := super().by_name(stated, folder):
            return found
        wanted = name_key(stated)
        return [
            file
            for file in self._by_key.get(uploaded_key(stated), [])
            if file.path.startswith(f"{folder}/")
            and extension(file.path) in stated.lower()
            and _prefix(wanted).endswith(_prefix(name_key(file.path)))  # with another, it is another upload
        ]

    @cached_property
    def _by_key(self) -> dict[str, list[File]]:
        return grouped((uploaded_key(file.path), file) for file in self._files)


def _prefix(name: str) -> str:
    return match[0] if (match := _UPLOAD_PREFIX.match(name)) else ""


class LabelStudio(Table):
    title = "Label Studio annotations"
    ids = "stated"
    outlines_are_labels = True
    suffixes = (".json", ".csv", ".tsv")

    @classmethod
    def recognises(cls, table: Part) -> bool:
        text = table.peek()
        if extension(table.name) == ".json" and _FULL.search(text):
            return b'"data"' in text
        is_flat = _FLAT_REGION.search(text) or (_ANNOTATION_ID.search(text) and _LEAD_TIME.search(text))
        return bool(is_flat) and not _NOT_A_LIST.match(text)

    def key(self, name: str) -> str:
        return uploaded_key(name)

    def finder(self, listings: Listings) -> ImageFinder:
        return _Uploads(self.possible_images(listings), self._roots, self.folder_names)

    def read(self, part: Part) -> Iterator[Sample | Catalog]:
        from transforms_lib.sources.formats.label_studio.objects import RegionReader, keypoint_names

        named = dict(self.settings.columns)
        tasks, loose = read_tasks(part, named)
        classes, captions, others = _roles_of_controls(tasks, named, part)
        regions = RegionReader(keypoint_names(tasks), self.settings)
        unlabelled = [task.image for task in tasks if task.results is None and not self.settings.keep_unannotated]
        for task in tasks:
            if task.results is not None or self.settings.keep_unannotated or not task.image:
                sample = self._sample(task, part)
                place, answers = f"{part.name}, {task.place}", task.answers()
                regions.add_objects(task, sample, place)
                sample.captions = [str(text) for control in captions for text in answers.get(control, [])]
                if self.settings.fields:
                    sample.fields |= {control: answers[control] for control in others if answers.get(control)}
                names = [name for control in classes for name in map(to_name, answers.get(control, [])) if name]
                yield with_classes(sample, names, place, self.settings) if classes else sample
        notices = []
        if unread := sorted({*loose, *others, *regions.unread}.difference(self.settings.fields)):
            flags = "Read one with --columns class=NAME or caption=NAME, or carry them with --fields."
            notices = [f"{part.name} has values that were not read: {some_of(unread, 12)}. {flags}"]
        skipped = {
            "tasks with no annotation, which --keep-unannotated writes as negatives": unlabelled,
            "annotations of tasks that have a later one, or a ground truth": [
                task.image for task in tasks for _ in range(task.rivals)
            ],
        }
        yield Catalog(
            notices=[] if "all" in self.settings.fields else notices,
            skipped={what: Examples.of(names) for what, names in skipped.items()},
        )

    def _sample(self, task: Task, part: Part) -> Sample:
        split = str(task.data.get("split")).strip().lower()
        sample = Sample(split if is_usual_split(split) else part.split, task.id, task.image, None)
        if not task.image:
            sample.id, sample.listed = f"{part.name}, {task.place}", False
        if fault := task.fault or ("" if task.image else "names no image"):
            drop_object(sample, "bad_label", f"{part.name}, {task.place} {fault}")
        if self.settings.fields:
            sample.fields = {key: value for key, value in task.data.items() if key and value != task.image}
        return sample


def _roles_of_controls(tasks: list[Task], named: dict[str, str], part: Part) -> tuple[list[str], list[str], list[str]]:
    """Of those that answer about whole images: the class, the captions and the others. Regions come before a class."""
    choices, texts = (controls_of(tasks, kind) for kind in ("choices", "text"))
    for role in named.keys() & {"class", "caption"}:
        if named[role] not in choices + texts:
            present = some_of(choices + texts, 12) or "none"
            raise InputError(f"{part.file.path} has no control {named[role]!r}. It has {present}. Check --columns.")
    has_regions = any(result.is_region for task in tasks for result in task.results or ())
    classes = [named["class"]] if "class" in named else [] if has_regions else choices
    if len(classes) > 1:
        raise InputError(
            f"{part.file.path} has the choices {some_of(choices, 12)}, and any could be the class. "
            f"Choose one, as with --columns class={choices[0]}."
        )
    captions = [named["caption"]] if "caption" in named else [name for name in texts if name not in classes]
    others = {*choices, *texts, *controls_of(tasks, "other")} - {*classes, *captions}
    return classes, captions, sorted(others)
