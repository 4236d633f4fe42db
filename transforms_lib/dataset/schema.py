"""The Arrow types of a dataset's records, from the declarations in `records.py` and the user's own fields."""

import typing
from typing import Any

from transforms_lib.dataset.field_types import arrow_type
from transforms_lib.dataset.manifest import Contents
from transforms_lib.records import Annotation, ArrowType, Stored, StoredObject


def _declared(struct: type) -> dict[str, Stored]:
    return {name: hint.__metadata__[0] for name, hint in typing.get_type_hints(struct, include_extras=True).items()}


IMAGE_FIELDS, OBJECT_FIELDS = _declared(Annotation), _declared(StoredObject)


def annotation_type(contents: Contents) -> dict[str, ArrowType]:
    item = _types(OBJECT_FIELDS, contents, fields=_own_types(contents.object_fields))
    return _types(IMAGE_FIELDS, contents, objects=[item], fields=_own_types(contents.fields))


def _types(declared: dict[str, Stored], contents: Contents, **structs: ArrowType) -> dict[str, ArrowType]:
    return {name: item.type or structs[name] for name, item in declared.items() if contents.has(item.needs)}


def _own_types(types: Any) -> ArrowType:
    return {name: arrow_type(kind) for name, kind in (types or {}).items()}
