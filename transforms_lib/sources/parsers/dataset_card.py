"""The configurations that a Hugging Face dataset lists in its README.md. Each is a dataset of its own."""

import re
from collections.abc import Iterator

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.class_names import MAX_NAMES_BYTES, load_yaml

_CONFIGS = re.compile(r"^configs:.*\n(?:[ \t#-].*\n|\n)*", re.MULTILINE)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def other_configurations(folder: str, chosen: str | None) -> str:
    """A pattern for the paths of the files that only the others have. Empty where there are no others."""
    configs = _read_configs(folder)
    if chosen is None and len(configs) < 2:
        return ""
    defaults = (name for name, each in configs.items() if str(each.get("default")).lower() == "true")
    name = chosen or next(defaults, "default")
    if name not in configs:
        problem = f"has no configuration {chosen!r}" if chosen else "has several configurations"
        remedy = f"Give --configuration one of: {', '.join(configs)}." if configs else "Leave out --configuration."
        raise InputError(f"{folder} {problem}. {remedy}")
    own = "|".join(_patterns(configs.pop(name)))
    others = "|".join(pattern for each in configs.values() for pattern in _patterns(each))
    return others and f"(?!(?:{own})\\Z)(?:{others})"


def _read_configs(folder: str) -> dict[str, Json]:
    card = Part.at(storage.join(folder, "README.md"))
    if not card or card.file.size > MAX_NAMES_BYTES or not card.peek().startswith(b"---"):
        return {}
    front = re.split(r"(?m)^---\s*$", "\n".join(card.text().splitlines()) + "\n")[1:2]
    stated = _CONFIGS.search("".join(front))
    listed = load_yaml(card, stated[0]).get("configs") if stated else None
    configs = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return {str(each.get("config_name", "default")): each for each in configs}


def _patterns(config: dict[str, object]) -> Iterator[str]:
    folder = str(config.get("data_dir") or "").strip("/")
    for path in _paths(config.get("data_files") or "**"):
        parts = re.split(r"(\*\*/?|[*?]|\[[\w-]+\])", f"{folder}/{path.removeprefix('./')}".lstrip("/"))
        yield "".join(_WILDCARDS.get(part, part) if at % 2 else re.escape(part) for at, part in enumerate(parts))


def _paths(files: object) -> list[str]:
    """From one, a list, or a list of splits that each have a `path`."""
    if isinstance(files, dict):
        return _paths(files["path"] if "path" in files else list(files.values()))
    return [path for each in files for path in _paths(each)] if isinstance(files, list) else [str(files)]
