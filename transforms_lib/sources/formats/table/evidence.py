"""Tell a table of labels from a list, a log or another format, and choose among a folder's tables."""

import collections
import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

from transforms_lib.errors import InputError, some_of
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.source import Strength
from transforms_lib.sources.columns.cells import class_names_in
from transforms_lib.sources.columns.class_names import NameFiles
from transforms_lib.sources.columns.roles import Columns, names_images, url_column
from transforms_lib.sources.files.finding import fold
from transforms_lib.sources.files.folders import is_general, is_named_for_images
from transforms_lib.sources.files.listing import IMAGE_EXTENSIONS, Part, extension, folder_of, is_image, stem_of
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.label_studio import LabelStudio
from transforms_lib.sources.formats.table.files import HEAD_BYTES, Head, head_of
from transforms_lib.sources.formats.via import Via
from transforms_lib.sources.parsers.delimited import plain
from transforms_lib.sources.splits import is_training, split_named_in, split_of
from transforms_lib.sources.values import to_id

_NAMES_AN_IMAGE = re.compile("|".join(map(re.escape, sorted(IMAGE_EXTENSIONS))).encode(), re.IGNORECASE)
ROWS_OF_JSON = re.compile(rb"\s*(?:\[|\{.*\}\s*\n\{)")  # a list, or JSON Lines under another name
_NOT_LABELS = re.compile(r"submission|prediction", re.IGNORECASE)


def may_be_table(part: Part) -> bool:
    """From its name and a peek, which settle it for most files of other formats."""
    suffix = extension(part.name)
    if suffix == ".parquet":
        return True
    if suffix == ".json" and not ROWS_OF_JSON.match(part.peek()):
        return False
    if suffix in (".txt", ".json") and not _NAMES_AN_IMAGE.search(part.peek()):
        return False
    return not (Via.recognises(part) or LabelStudio.recognises(part))


def holds_guesses(part: Part) -> bool:
    """As a competition's `sample_submission.csv`, which has the form of labels."""
    return bool(_NOT_LABELS.search(posixpath.basename(part.name)))


def strength_of(part: Part, overview: Overview) -> Strength | None:
    head = head_of(part.name, part.file) if may_be_table(part) else Head([])
    columns = Columns.of(head.names, head.rows)
    if not head.rows or "image" not in columns.roles or len(head.names) < 2:
        return None
    is_about_files = overview.image_folders() or columns.has_objects or names_images(head.rows, columns.roles["image"])
    if not is_about_files and url_column(head.names, head.rows):  # so its ids are not the names of files
        return None
    if overview.origin.only:
        return Strength.LABELS if columns.has_labels else Strength.HINT
    if holds_guesses(part) or not names_own_images(part, head, columns, overview):
        return None
    has_class_folders = bool(class_folders(overview))
    if not columns.has_labels:  # reading it will ask which column holds them
        is_loose_text = extension(part.name) in (".txt", ".json") or not columns.unread()
        return None if is_loose_text else Strength.HINT if has_class_folders else Strength.LAYOUT
    if (
        has_class_folders
        and not (columns.has_objects or columns.captions)
        and _repeats_folders(head, columns, overview)
    ):
        return Strength.HINT
    return Strength.LABELS if overview.image_folders() else Strength.LAYOUT


def class_folders(overview: Overview) -> set[str]:
    """The names of the folders that could be classes, if there are several."""
    paths = (folder.split("/") for folder in overview.folders(*IMAGE_EXTENSIONS))
    own = (
        [name for name in path if name and not (split_named_in(name) or is_named_for_images(name))] for path in paths
    )
    names = {tuple(path) for path in own if path}
    return {fold(name) for path in names for name in path} if len(names) > 1 else set()


def training_class_folders(overview: Overview) -> list[str]:
    folders = [folder for folder in overview.folders(*IMAGE_EXTENSIONS) if is_training(split_of(folder_of(folder)))]
    classes = [folder for folder in folders if not is_general(posixpath.basename(folder))]
    return classes if len(classes) > 1 else []


def _lists_classes(head: Head, columns: Columns) -> bool:
    """Whether each row is a number and a name of its own, as in a list of classes."""
    column = columns.roles["image"]
    if plain(column) != "id" or columns.has_objects or columns.one_hot:
        return False
    names = {str(row.get(columns.roles.get("class", ""), at)) for at, row in enumerate(head.rows)}
    is_numbered = all(to_id(row.get(column)).isdigit() for row in head.rows)
    return is_numbered and len(names) == len(head.rows) and (columns.has_classes or not columns.captions)


def names_own_images(part: Part, head: Head, columns: Columns, overview: Overview) -> bool:
    """An id with no extension could be a class's, or a sound's."""
    column = columns.roles["image"]
    if names_images(head.rows, column):
        return True
    ids = [to_id(row.get(column)) for row in head.rows]
    if _lists_classes(head, columns):
        return False
    folders = _folders_by_stem(overview)
    if any(posixpath.basename(name) in folders for name in ids):
        return True
    is_partly_seen = part.file.size > HEAD_BYTES and not any(extension(name)[1:2].isalpha() for name in ids)
    return columns.has_labels and (
        (bool(folders) and is_partly_seen) or (plain(column) == "imageid" and bool(columns.box))
    )


def _folders_by_stem(overview: Overview) -> dict[str, set[str]]:
    """For the images that the overview has by name."""
    groups = [*overview.groups.values(), *overview.image_groups.values()]
    parts = [part for own in (*overview.stems.values(), *(group.largest for group in groups)) for part in own]
    folders = collections.defaultdict(set)
    for part in parts:
        if is_image(part.name):
            folders[stem_of(part.name)].add(posixpath.dirname(part.name))
    return folders


def _repeats_folders(head: Head, columns: Columns, overview: Overview) -> bool:
    """Whether its classes say no more than the class folders do, by their names or by numbers for them."""
    known, pairs, labels = _folders_by_stem(overview), set(), set()
    for row in head.rows:
        name, label = to_id(row.get(columns.roles["image"])).replace("\\", "/"), _label(row, columns)
        folders = {posixpath.dirname(name)} if "/" in name else known.get(stem_of(name), set())
        labels.add(label)
        if len(folders) == 1 and label:
            pairs.add((posixpath.basename(min(folders)), label))
    if len(dict(pairs)) < len(pairs):
        return False
    labels.discard("")
    is_numbering = len({label for _, label in pairs}) == len(pairs) > 0 and all(map(str.isdigit, labels))
    return is_numbering or labels <= class_folders(overview)


def _label(row: dict[str, object], columns: Columns) -> str:
    ticked = [name for name in columns.one_hot if str(row.get(name)).startswith("1")]
    return fold(" ".join(ticked or class_names_in(row.get(columns.roles.get("class", "")))))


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
        if "image" in columns.roles and names_own_images(part, head, columns, overview):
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
    tables = _if_any(tables, lambda part: not holds_guesses(part))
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
        return InputError(
            f"{path} has the columns {present}. Say which names the images, with --columns image=NAME. "
            "If it has their URLs, download them with --fetch."
        )
    example = next(iter(columns.unread()), "NAME")
    return InputError(
        f"{path} has the columns {present}, and none is known to hold labels. Say which does, as with "
        f"--columns class={example} or caption={example}, or ignore the file with --source-format images."
    )
