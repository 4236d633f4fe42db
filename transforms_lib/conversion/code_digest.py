"""A digest of a user's function and of what it binds, which is the same in every process.

It is taken from the compiled code and not from the text. A notebook or `python -c` may have no text, that of a lambda
is its whole line, and a file may have been edited since it was imported.
"""

import contextlib
import copyreg
import hashlib
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_ATOMS = (type(None), type(...), bool, int, float, complex, str)
_CONSTANTS = (int, float, str, bytes, tuple, frozenset, type)
# Stored digests know a library's function by its module. These public names keep theirs, wherever they are moved.
_MODULES_IN_DIGESTS = {
    "beam_pipelines.cli.sample": "sample",
    "beam_pipelines.diffing": "diff",
    "beam_pipelines.exporting": "export",
    "beam_pipelines.stages.committing": "Commit",
    "beam_pipelines.stages.stored": "ReadRecords",
    "transforms_lib.converting.job": "Job",
    "transforms_lib.detection.heads": "YoloHead",
    "transforms_lib.detection.models": "AnchorModel DecodedModel Yolov8Model YoloxModel",
    "transforms_lib.detection.nms_free": "DetrModel EndToEndModel RtDetrModel",
    "transforms_lib.detection.suppression": "detect nms",
    "transforms_lib.evaluation.analysis.comparing": "compare",
    "transforms_lib.evaluation.metrics.tables": "Detections Truth",
    "transforms_lib.evaluation.metrics.voc": "score_voc",
    "transforms_lib.images.transforms.base": "Transform",
    "transforms_lib.images.transforms.compose": "Compose",
    "transforms_lib.images.transforms.geometric": (
        "CenterCrop Geometric Letterbox RandomCrop RandomHorizontalFlip RandomResizedCrop Resize"
    ),
    "transforms_lib.images.transforms.values": "Normalize ToRGB ToTensor",
    "transforms_lib.settings": "Settings",
    "transforms_lib.shards.dataset": "Dataset open_dataset",
    "transforms_lib.shards.record": "Record",
    "transforms_lib.shards.verifying": "verify",
}
_OURS = ("transforms_lib", "beam_pipelines")


def code_digest(function: object) -> str:
    return _digest(function, ()).hex()


def helpers_digest(function: object) -> str | None:
    """Of what the function reaches through the user's own modules, as in `helpers.score`. None if there is nothing."""
    seen, pending, reached = dict[int, object](), [function], set[bytes]()
    while pending:
        if id(value := pending.pop()) in seen or type(value) in _ATOMS or isinstance(value, bytes | bytearray):
            continue
        seen[id(value)] = value  # which keeps its id from being used again
        helpers = list(_helpers(value)) if isinstance(value, types.FunctionType) else []
        reached.update(_digest(helper, ()) for helper in helpers)
        pending += [*_parts(value), *helpers]
    return code_digest(reached) if reached else None


def _helpers(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    """The code and the constants that it names in a module that it names."""
    names = set() if _is_library(function.__module__) else set(_names(function.__code__))
    modules = [function.__globals__.get(name) for name in names]
    for module in modules:
        if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
            for name in names & vars(module).keys():
                if isinstance(value := vars(module)[name], _CONSTANTS) or inspect.isroutine(value):
                    yield name, value
                elif isinstance(value, types.ModuleType) and value not in modules:
                    modules.append(value)


def _digest(value: object, ancestors: tuple[int, ...]) -> bytes:
    if isinstance(value, bytes | bytearray):
        data = b"bytes" + value
    elif type(value) in _ATOMS:
        data = ascii(value).encode()
    elif id(value) in ancestors:
        data = b"cycle"
    else:
        parts = [_digest(part, (*ancestors, id(value))) for part in _parts(value)]
        data = type(value).__name__.encode() + b"".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
    return hashlib.blake2b(data, digest_size=16).digest()


def _parts(value: Any) -> Iterator[object]:
    if type(value) in (list, tuple) or isinstance(value, set | frozenset):
        yield from value
    elif type(value) is dict:
        yield from value.items()
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield from _class_parts(value)
    elif isinstance(value, property):
        yield value.fget
    elif wrapped := getattr(value, "__wrapped__", None):
        yield wrapped
    elif hasattr(value, "untyped_storage"):  # a torch tensor, whose pickle holds an address
        yield value.detach().cpu().double().numpy()
    else:
        yield from _state(value)


def _function_parts(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty one
            yield cell.cell_contents
    if _is_library(function.__module__):
        yield _module_in_digests(function), function.__qualname__
        return
    yield function.__code__, function.__defaults__, function.__kwdefaults__
    for name in sorted(set(_names(function.__code__)) & function.__globals__.keys()):
        value = function.__globals__[name]
        # Workers get copies of the globals of `__main__`. Those of a module may be caches that running it fills.
        if function.__module__ == "__main__" or isinstance(value, _CONSTANTS) or inspect.isroutine(value):
            yield name, value


def _module_in_digests(function: types.FunctionType) -> str:
    name, is_ours = function.__qualname__.partition(".")[0], (function.__module__ or "").startswith(_OURS)
    listed = (module for module, names in _MODULES_IN_DIGESTS.items() if is_ours and name in names.split())
    return next(listed, function.__module__)


def _class_parts(kind: type) -> Iterator[object]:
    yield kind.__qualname__
    if not _is_library(kind.__module__):
        yield kind.__bases__
        for name, value in vars(kind).items():
            if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_")):
                yield name, value


def _state(value: object) -> Iterator[object]:
    """What pickle would keep of it. One that pickle can't take counts by its type alone."""
    yield type(value)
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        reduced = (dict(value),) if isinstance(value, Mapping) else ()
    yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_library(module: str) -> bool:
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or package in _OURS:
        return True
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    return module != "__main__" and path.startswith(_LIBRARY_FOLDERS)
