"""Which of a folder's tables are its labels."""

from collections.abc import Callable
from typing import NamedTuple

from transforms_lib.errors import InputError
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import some_of
from transforms_lib.sources.columns.class_names import NameFiles
from transforms_lib.sources.columns.roles import Columns
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.table import recognising
from transforms_lib.sources.formats.table.files import head_of
from transforms_lib.sources.parsers.delimited import plain


class Choice(NamedTuple):
    tables: dict[Part, Columns]
    skipped: list[str]  # those that name images too


def choose_tables(files: list[Part], overview: Overview, settings: Settings, names: NameFiles) -> Choice:
    named = {plain(name) for _, name in settings.columns}
    found, of_images = {}, set()
    for part in files:
        head = head_of(part.name, part.file, settings.columns)
        columns = Columns.of(head.names, head.rows, settings.columns, declared=names.in_card)
        if "objects" in columns.roles and "class" not in dict(settings.columns):  # it is for one task or the other
            columns = columns.without("class", "class_id")
        found[part] = columns
        if "image" in columns.roles and recognising.names_own_images(part, head, columns, overview):
            of_images.add(part)
    candidates = [part for part, columns in found.items() if "image" in columns.roles]
    tables = [
        part
        for part in candidates
        if found[part].has_labels and ("objects" in found[part].roles or named <= set(map(plain, found[part].names)))
    ]
    if found and not tables:
        likeliest = max(found, key=lambda part: (part in of_images, part in candidates, part.file.size))
        raise _no_labels(likeliest, found[likeliest], named)
    tables = _if_any(tables, of_images.__contains__)
    tables = _if_any(tables, lambda part: not recognising.holds_guesses(part))
    tables = _if_any(tables, lambda part: ".lemma." not in part.name.lower())  # Flickr's captions again, as word stems
    if any(found[part].has_objects for part in tables):  # as Open Images also has classes of whole images
        tables = [part for part in tables if found[part].has_objects or found[part].captions]
    skipped = [part.name for part in candidates if part not in tables and (part in of_images or found[part].has_labels)]
    return Choice({part: found[part] for part in tables}, skipped)


def _if_any(tables: list[Part], test: Callable[[Part], bool]) -> list[Part]:
    return list(filter(test, tables)) or tables


def _no_labels(part: Part, columns: Columns, named: set[str]) -> InputError:
    path, present = part.file.path, some_of(columns.names, 20)
    if not columns.names:
        return InputError(f"{path} is empty, or no table with two columns or more. Check the path and --source-format.")
    if lacking := sorted(named - set(map(plain, columns.names))):
        return InputError(f"{path} has no column {lacking[0]!r}. Give --columns some of these: {present}.")
    if "image" not in columns.roles:
        return InputError(f"{path} has the columns {present}. Say which names the images, with --columns image=NAME.")
    example = next(iter(columns.unread()), "NAME")
    return InputError(
        f"{path} has the columns {present}, and none is known to hold labels. Say which does, as with "
        f"--columns class={example} or caption={example}, or ignore the file with --source-format images."
    )
