"""Names that a package imports on first use, so that asking for one does not load what the others need."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_getattr(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `modules` gives each name's module, which may be relative to the package."""

    def getattr_(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(modules[name], package)
        return getattr(__import__(module.__name__, fromlist=[name]), name)  # as `from` does, for a submodule too

    return getattr_


def imported_for_typing(package: str) -> dict[str, str]:
    """Each name that a package imports under `if TYPE_CHECKING:`, and its module. So a name is listed only once."""
    import ast

    loader: Any = sys.modules[package].__loader__
    block = next(node for node in ast.parse(loader.get_source(package)).body if isinstance(node, ast.If))
    imports = (node for node in block.body if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}
