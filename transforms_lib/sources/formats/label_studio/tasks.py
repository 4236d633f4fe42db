"""The tasks of any of Label Studio's exports, each with the results of its one annotation that counts."""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from transforms_lib.errors import InputError, some_of
from transforms_lib.json_values import Json
from transforms_lib.sources.files.listing import Part, extension, is_image
from transforms_lib.sources.parsers import delimited
from transforms_lib.sources.parsers.delimited import Entry, plain
from transforms_lib.sources.parsers.documents import as_dict, as_list, decode_json, load_json
from transforms_lib.sources.splits import words_in
from transforms_lib.sources.values import to_flag, to_id

_VIDEO = re.compile(r"\.(?:mp4|webm|avi|mov|mkv)(?:\?|$)", re.IGNORECASE)
_BOOKKEEPING = frozenset(("id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"))
_IMAGE_KEYS = ("image", "img", "imageurl", "ocr", "captioning", "url")
# A flat export gives a choice, a text and a column of the imported data alike, so only the name tells them apart.
_KINDS = {
    **dict.fromkeys(("choice", "choices", "class", "label", "category"), "choices"),
    **dict.fromkeys(("caption", "captions", "text", "description"), "text"),
}
_GEOMETRY = ("x", "y", "width", "height", "radiusX", "points", "rle", "sequence")


class Result(NamedTuple):
    control: str  # the name of the tag that made it
    id: str  # shared by all that is said of one region
    value: Json
    width: object = None  # of the image
    height: object = None
    parent: str | None = None
    target: str = ""  # the name of the tag that shows its image

    @property
    def is_region(self) -> bool:
        return any(key in self.value for key in _GEOMETRY)

    @property
    def kind(self) -> str:
        return "choices" if self.value.keys() & {"choices", "taxonomy"} else "text" if "text" in self.value else "other"

    def answers(self) -> list[Any]:
        """A taxonomy's are paths, of which the last name counts."""
        stated = (self.value.get(key) for key in ("choices", "taxonomy", "text", "number", "rating", "datetime"))
        return [(as_list(item) or [""])[-1] for items in stated for item in as_list(items)]


class Task(NamedTuple):
    place: str
    id: str
    image: str
    data: Json
    results: list[Result] | None  # None where no one annotated it
    rivals: int = 0  # annotations that do not count
    fault: str = ""

    def answers(self) -> dict[str, list[Any]]:
        """About the whole image, by control."""
        answers: dict[str, list[Any]] = collections.defaultdict(list)
        for result in self.results or ():
            if not result.is_region:
                answers[result.control] += result.answers()
        return answers


class _Annotation(NamedTuple):
    rank: tuple[bool, str, int]  # the greatest counts
    results: list[Result]


def controls_of(tasks: list[Task], kind: str) -> list[str]:
    """Those that answer about whole images, with `choices`, `text` or some `other` value."""
    results = (result for task in tasks for result in task.results or () if not result.is_region)
    return sorted({result.control for result in results if result.kind == kind and result.answers()})


def read_tasks(part: Part, named: dict[str, str]) -> tuple[list[Task], set[str]]:
    """With the names of a flat export's values that could be answers. `named` is --columns."""
    kinds = _KINDS | {
        plain(named[role]): kind for role, kind in (("class", "choices"), ("caption", "text")) if role in named
    }
    tasks: dict[str, Task] = {}
    annotations: dict[str, list[_Annotation]] = collections.defaultdict(list)
    loose: set[str] = set()
    for number, (place, entry, fault) in enumerate(_entries(part)):
        if "task" in entry and "result" in entry:  # as a target storage holds it
            entry = as_dict(entry["task"]) | {"annotations": [entry]}
        if isinstance(entry.get("data"), dict):
            data = as_dict(entry.get("meta")) | entry["data"]
            stated = map(as_dict, as_list(entry.get("annotations") or entry.get("completions")))
            own = [_full(item, at) for at, item in enumerate(stated) if not to_flag(item.get("was_cancelled"))]
        else:
            data, own = _flat(entry, kinds, number)
            loose.update(key for key, value in data.items() if value and value != _image_in(data, named))
        own_id = next((to_id(value) for key, value in entry.items() if plain(key) == "id" and value is not None), "")
        task = Task(f"task {own_id}" if own_id else place, own_id, _image_in(data, named), data, None, fault=fault)
        _refuse_video(task, own, part)
        tasks.setdefault(key := f"{task.place} {task.image}", task)
        annotations[key] += own
    found = _one_for_each_image([_with_best(task, annotations[key]) for key, task in tasks.items()], named, part)
    if not any(task.image for task in found):
        keys = some_of(sorted({key for task in tasks.values() for key in task.data}), 12) or "nothing"
        raise InputError(
            f"No task of {part.file.path} names an image. Their data has {keys}. Give --columns image=NAME."
        )
    return found, loose


def _with_best(task: Task, annotations: list[_Annotation]) -> Task:
    if not annotations:
        return task
    return task._replace(results=max(annotations, key=lambda item: item.rank).results, rivals=len(annotations) - 1)


def _one_for_each_image(tasks: list[Task], named: dict[str, str], part: Part) -> list[Task]:
    """A task may show several images. An export does not say which tag shows which, so their names must."""
    several = [(task, images) for task in tasks if len(images := _images_in(task.data)) > 1]
    targets = sorted({result.target for task, _ in several for result in task.results or ()})
    keys = list(dict.fromkeys(key for _, images in several for key in images))
    shown = {target: _key_of(target, keys) for target in targets}
    is_plain = len(targets) == 1 and ("image" in named or any(plain(key) in _IMAGE_KEYS for key in keys))
    if not targets or (is_plain and not shown[targets[0]]):
        return tasks
    if not all(shown.values()):
        raise InputError(
            f"The tasks of {part.file.path} have the images {some_of(keys)}, and nothing says which of them the labels "
            f"are on. Give the data's keys the names that `to_name` has ({some_of(targets)}), or if all labels are "
            "on one image, give --columns image=NAME."
        )
    wanted = [key for key in keys if key in shown.values() and plain(named.get("image", key)) == plain(key)]
    found = [task for task in tasks if len(_images_in(task.data)) <= 1]
    for task, images in several:
        for key in filter(images.__contains__, wanted):
            own_id = f"{task.id}/{key}" if task.id and len(wanted) > 1 else task.id
            results = task.results and [result for result in task.results if shown[result.target] == key]
            found.append(task._replace(id=own_id, image=images[key], results=results))
    return found


def _images_in(data: dict[str, object]) -> dict[str, str]:
    """By key, or as `key[0]` for those of a list."""
    listed = ((key, value) for key, value in data.items() if isinstance(value, list))
    values = data | {f"{key}[{at}]": item for key, items in listed for at, item in enumerate(items)}
    return {key: text for key, text in values.items() if isinstance(text, str) and _names_image(text)}


def _names_image(text: str) -> bool:
    return is_image(text) or is_image(text.partition("?")[0])


def _key_of(target: str, keys: list[str]) -> str | None:
    """The same name; or the only one that has it as a word, or ends in the same number, as `img-1` and `image1`."""
    number = re.findall(r"\d+", target)[-1:]
    for fitting in (
        [key for key in keys if plain(key) == plain(target)],
        [key for key in keys if set(words_in(key)) & set(words_in(target)) - {"image", "img", "url"}],
        [key for key in keys if number and re.findall(r"\d+", key)[-1:] == number],
    ):
        if len(fitting) == 1:
            return fitting[0]
    return None


def _entries(part: Part) -> Iterator[Entry]:
    if extension(part.name) == ".json":
        yield from (Entry(f"item {at}", as_dict(item)) for at, item in enumerate(as_list(load_json(part)), 1))
    elif header := delimited.find_header(delimited.lines_of(part), lambda name: plain(name) in _BOOKKEEPING):
        for place, cells, fault in delimited.entries(delimited.lines_of(part), header):
            values = {}
            for key, cell in cells.items():
                try:
                    is_json = cell.startswith(("[{", '{"', '["'))
                    values[key] = decode_json(cell.encode(), "has a cell that") if is_json else cell or None
                except InputError as error:
                    fault = fault or str(error)
            yield Entry(place, values, fault)


def _full(annotation: dict[str, object], number: int) -> _Annotation:
    stated = list(map(as_dict, as_list(annotation.get("result"))))
    links = [(str(item.get("from_id")), str(item.get("to_id"))) for item in stated if item.get("type") == "relation"]
    related = dict([*links, *(link[::-1] for link in links)])
    results = [
        Result(
            str(item.get("from_name")),
            own_id := str(item.get("id", f"result {at}")),
            as_dict(item.get("value")),
            item.get("original_width"),
            item.get("original_height"),
            str(item.get("parentID") or related.get(own_id, "")) or None,
            str(item.get("to_name") or "") + (f"[{item['item_index']}]" if item.get("item_index") is not None else ""),
        )
        for at, item in enumerate(stated)
        if item.get("type") != "relation"
    ]
    return _Annotation(
        (to_flag(annotation.get("ground_truth")), str(annotation.get("updated_at") or ""), number), results
    )


def _flat(entry: dict[str, object], kinds: dict[str, str], number: int) -> tuple[Json, list[_Annotation]]:
    """A row of JSON-MIN or CSV is one annotation, whose regions have no ids."""
    data: Json = {}
    results: list[Result] = []
    for key, stated in entry.items():
        items = as_list(stated)
        if any(isinstance(item, dict) for item in items):
            results += _flat_results(key, map(as_dict, items))
        elif plain(key) in kinds and items:
            results.append(Result(key, key, {kinds[plain(key)]: items}))
        elif plain(key) not in _BOOKKEEPING:
            data[key] = stated
    own = {plain(key): value for key, value in entry.items()}
    is_annotated = own["annotationid"] not in (None, "") if "annotationid" in own else results
    return data, [_Annotation((False, str(own.get("updatedat") or ""), number), results)] if is_annotated else []


def _flat_results(control: str, values: Iterable[dict[str, object]]) -> Iterator[Result]:
    seen: collections.Counter[str] = collections.Counter()
    for value in values:
        seen[shape := repr([value.get(key) for key in _GEOMETRY])] += 1
        sides = value.get("original_width"), value.get("original_height")
        yield Result(control, f"{shape} {seen[shape]}", value, *sides)


def _image_in(data: dict[str, object], named: dict[str, str]) -> str:
    texts = {plain(key): value for key, value in data.items() if isinstance(value, str) and value.strip()}
    if "image" in named:
        return texts.get(plain(named["image"]), "")
    usual = (texts[key] for key in _IMAGE_KEYS if key in texts)
    return next(usual, None) or next(filter(_names_image, texts.values()), "")


def _refuse_video(task: Task, annotations: list[_Annotation], part: Part) -> None:
    values = (result.value for annotation in annotations for result in annotation.results)
    names = [task.image] if task.image else [value for value in task.data.values() if isinstance(value, str)]
    if any("sequence" in value or "ranges" in value for value in values) or any(map(_VIDEO.search, names)):
        raise InputError(
            f"{part.file.path}, {task.place}, is of a video, and only images can be read. Label its frames as images."
        )
