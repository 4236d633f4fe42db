"""A config file: settings, and what else makes a whole job of it."""

import tomllib
from typing import TYPE_CHECKING, Any, NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.json_values import Json
from transforms_lib.settings.options import text

if TYPE_CHECKING:
    from transforms_lib.storage import PathLike


class Config(NamedTuple):
    settings: Json  # unchecked
    sources: tuple[str, ...] = ()
    output: str | None = None
    pipeline_options: tuple[str, ...] = ()

    @classmethod
    def read(cls, file: "PathLike | None") -> "Config":
        """Empty where there is no file."""
        if file is None:
            return cls({})
        from transforms_lib import storage

        try:
            values = tomllib.loads(storage.read_text(storage.absolute(file)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{file} is not valid TOML: {error}. Correct it there.") from None
        values = {key.replace("-", "_"): value for key, value in values.items()}
        try:
            sources = (*_texts(values.pop("source", [])), *_texts(values.pop("sources", [])))
            output = text(values.pop("output")) if "output" in values else None
            return cls(values, sources, output, _arguments(values.pop("pipeline_options", [])))
        except ValueError:
            raise InputError(
                f"{file}: source, output and pipeline-options must be text. Only output can't be a list of it."
            ) from None

    def completed(self, source: Any, output: Any) -> tuple[Any, Any]:
        """With the file's own in the place of a None."""
        both = self.sources or None if source is None else source, self.output if output is None else output
        if None in both:
            raise InputError("Give a SOURCE and an OUTPUT, or a --config file that has `source` and `output`.")
        return both


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(text, value if isinstance(value, list) else [value]))


def _arguments(options: object) -> tuple[str, ...]:
    """From a list of them, or from a table of names and values."""
    if not isinstance(options, dict):
        return _texts(options)
    pairs = (
        (name, item) for name, value in options.items() for item in (value if isinstance(value, list) else [value])
    )
    return tuple(f"--{name}" if item is True else f"--{name}={item}" for name, item in pairs if item is not False)
