"""Files that name and number classes: a plain list, a YOLO YAML, or the Object Detection API's label map."""

import functools
import re
from typing import Any

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.sources.files.listing import Part, extension
from transforms_lib.sources.values import to_name

VOC_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)

YAML = (".yaml", ".yml")
MAX_NAMES_BYTES = 4 << 20
MAX_YAML_ALIASES = 20  # each may double what the file stands for
MAX_YAML_DEPTH = 32
_LABEL_MAP = re.compile(r"^\s*item\s*:?\s*\{", re.MULTILINE)


def read_class_names(file: Part) -> tuple[dict[int, str], bool]:
    """By number, and whether the file states those. A plain list is counted from 0."""
    if extension(file.name) in YAML:
        return names_in_yaml(load_yaml(file), file.name), True
    text = _text(file)
    if extension(file.name) == ".pbtxt" or _LABEL_MAP.search(text):
        return _label_map(text, file.name), True
    return dict(enumerate(filter(None, map(to_name, text.splitlines())))), False


def _text(file: Part) -> str:
    if file.file.size > MAX_NAMES_BYTES:
        raise InputError(f"{file.name} is over the limit of {MAX_NAMES_BYTES >> 20} MB for a file of class names.")
    return file.text()


def load_yaml(file: Part, text: str | None = None) -> Json:
    """With every value as text, since a class may be called `no` or `007`. `text` is for a part of the file."""
    import yaml  # here, since every source is loaded to tell the format

    text, loader = text or _text(file), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    aliases = depth = 0
    try:
        for event in yaml.parse(text, loader):
            aliases += isinstance(event, yaml.AliasEvent)
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if aliases > MAX_YAML_ALIASES or depth > MAX_YAML_DEPTH:
                limits = f"{MAX_YAML_ALIASES} aliases or {MAX_YAML_DEPTH} levels"
                raise InputError(f"{file.name} is past the limit of {limits}. Write its values out plainly.")
        content = yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise InputError(f"{file.name} is not valid YAML: {' '.join(str(error).split())}. Correct it there.") from None
    return {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def names_in_yaml(content: Json, shown: str) -> dict[int, str]:
    names = content.get("names") or []
    numbered = names if isinstance(names, dict) else {str(number): name for number, name in enumerate(names)}
    if isinstance(names, str) or not all(key.isdecimal() and isinstance(name, str) for key, name in numbered.items()):
        raise InputError(f"In {shown}, `names` is neither a list of names nor numbers with a name each. Correct it.")
    return {int(key): to_name(name) for key, name in numbered.items()}


def _label_map(text: str, shown: str) -> dict[int, str]:
    from google.protobuf import text_format

    try:
        items = text_format.Parse(text, _label_map_class()(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        raise InputError(f"{shown} is not a valid label map: {error}. Correct it there.") from None
    names = {item.id: to_name(item.display_name or item.name) for item in items}
    if len(names) < len(items):
        raise InputError(f"{shown} gives one id to several items. Give each an id of its own.")
    return names


@functools.cache
def _label_map_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="label_map.proto")
    item = file.message_type.add(name="Item")
    kinds = {"name": field.TYPE_STRING, "id": field.TYPE_INT32, "display_name": field.TYPE_STRING}
    for number, (name, kind) in enumerate(kinds.items(), start=1):
        item.field.add(name=name, number=number, type=kind, label=field.LABEL_OPTIONAL)
    items = {"type": field.TYPE_MESSAGE, "type_name": "Item", "label": field.LABEL_REPEATED}
    file.message_type.add(name="LabelMap").field.add(name="item", number=1, **items)
    return message_factory.GetMessages([file])["LabelMap"]


def names_given(choice: str | None) -> dict[int, str]:
    """Those of `--classes`, for a source that has only numbers. A manifest only chooses among names."""
    is_list = choice not in (None, "voc") and extension(choice or "") != ".json"
    file = Part.at(choice or "") if is_list else None
    return read_class_names(file)[0] if file else {}
