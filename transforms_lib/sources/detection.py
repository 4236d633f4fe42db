"""Where a source lies, and which format it is in. Each format gives its own evidence, and the strongest wins."""

import re
from typing import NamedTuple

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.settings import registry
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.bases.container import Container
from transforms_lib.sources.bases.source import Evidence, Source, Strength
from transforms_lib.sources.files.archives import folder_within, is_zip, lone_zip, refuse_packed
from transforms_lib.sources.files.listing import (
    UNFINISHED_EXPORT,
    Listings,
    Origin,
    Part,
    folder_of_images,
    undecodable_name,
)
from transforms_lib.sources.files.overview import Overview
from transforms_lib.sources.formats.folder import ClassFolders
from transforms_lib.sources.formats.urls import UrlTable
from transforms_lib.sources.parsers.dataset_card import other_configurations
from transforms_lib.sources.unread_labels import refuse_known_layout, refuse_signs_of_labels

_LOG = re.compile(r"(?:^|/)\d+\.parquet$")  # which img2dataset leaves beside each shard, and which adds nothing to it
_EXPECTED = "Give a dataset's folder or its file of labels, in a format that --source-format lists."
_IMAGES_ALONE = "To write images without labels, add --source-format images."


class Detected(NamedTuple):
    format: str
    notices: list[str]  # of labels in other formats, which go unread
    unread_files: list[str]  # theirs

    @property
    def source_class(self) -> type[Source]:
        return registry.source_class(self.format)

    def indexes_in(self, origin: Origin, listings: Listings) -> set[Part]:
        if origin.only and not self.source_class.joins_files:
            return set()
        return set(filter(self.source_class.is_index, map(Part, listings.source, listings.source.values())))


def locate(source: str, settings: Settings) -> Origin:
    file = storage.stat(source)
    if archive := (source if is_zip(source) else None) if file else lone_zip(source):
        return Origin(folder_within(archive), settings.images)
    if not file and storage.stat(storage.join(source, UNFINISHED_EXPORT)):
        raise InputError(f"{source} is an export that has not finished. Run `shardwright export` again.")
    if not file:
        return Origin(source, settings.images, unchosen=other_configurations(source, settings.configuration))
    root = folder_of_images(source)
    return Origin(root, settings.images, Part(source[len(storage.join(root, "")) :], file))


def folders_to_list(origin: Origin, settings: Settings) -> list[str]:
    """A file that is given as the source tells its format by itself, and perhaps needs none of its neighbours."""
    if not origin.only:
        return origin.folders()
    return detect(Overview.of(origin, Listings({}, {})), settings).source_class.folders_to_list(origin)


def detect(overview: Overview, settings: Settings, recorded: str | None = None) -> Detected:
    """`recorded` is the format of an earlier run on this source, which wins for as long as there is a sign of it."""
    origin = overview.origin
    found = {name: evidence for name in registry.sources() if (evidence := _detect(name, overview))}
    if overview.undecodable and not found:
        raise undecodable_name(min(group.largest[0] for group in overview.undecodable.values()))
    if not origin.only and not overview.count():
        raise InputError(f"{origin.root} does not exist, or is empty. {_EXPECTED}")
    if any(map(_is_container, found)):
        found = {name: each for name, each in found.items() if _is_container(name) or not _LOG.search(each.name)}
        found.pop("urls", None)  # from which the shards were made
    if settings.fetch and (table := _table_of_urls(overview, found)):
        found = {"urls": Evidence(table.name, Strength.DECISIVE)}
    is_signed = recorded in found and found[recorded].strength > Strength.HINT
    chosen = settings.source_format or (recorded if is_signed and recorded else _strongest(overview, found))
    own = found[chosen].name if chosen in found else None
    # With no image files about, a table gives weaker evidence, though its images may be those in the shards.
    least = Strength.LAYOUT if _is_container(chosen) and not overview.image_folders() else Strength.LABELS
    unread = {
        name: evidence.name
        for name, evidence in found.items()
        if (evidence.strength >= least or _is_container(name)) and evidence.name != own
    }
    notices = [
        f"{file} looks like {_title(name)}, which were not read. Read them with --source-format {name}. "
        "To merge two datasets, give the folder or the label file of each as a SOURCE."
        for name, file in unread.items()
    ]
    return Detected(chosen, notices, list(unread.values()))


def _table_of_urls(overview: Overview, found: dict[str, Evidence]) -> Part | None:
    """For `--fetch`, unless the source is in a format of its own, or is shards that hold their images."""
    formats = (name for name, evidence in found.items() if evidence.strength >= Strength.LABELS and name != "table")
    if any(formats) or any(map(_is_container, found)):
        return None
    return next(filter(UrlTable.recognises, UrlTable.examples(overview)), None)


def _detect(name: str, overview: Overview) -> Evidence | None:
    return registry.source_class(name).detect(overview)


def _is_container(name: str) -> bool:
    return issubclass(registry.source_class(name), Container)


def _title(name: str) -> str:
    return registry.source_class(name).title


def _strongest(overview: Overview, found: dict[str, Evidence]) -> str:
    origin = overview.origin
    most = max((evidence.strength for evidence in found.values()), default=0)
    if most <= Strength.HINT and not any(map(_is_container, found)):
        refuse_packed(overview)
    best = [name for name, evidence in found.items() if evidence.strength == most]
    if most < Strength.DECISIVE:
        refuse_known_layout(overview, found[best[0]].name if most == Strength.LABELS else None)
    if not found and origin.only:
        raise InputError(f"{origin.only.file.path} is a file, but not one of labels that can be read. {_EXPECTED}")
    if most <= Strength.LAYOUT and not origin.only and overview.most_images_have(".txt", ".json"):
        raise InputError(
            f"{origin.root} has a file for each image, such as {overview.sidecars('.txt', '.json')[0].name}, in no "
            "format that can be read. Export them in one that --source-format lists, or ignore them with "
            "--source-format folder."
        )
    if not found or best[0] == "folder":
        refuse_signs_of_labels(overview, ClassFolders.count_classes(overview) if found else 0)
    if not found:
        raise InputError(f"{origin.root} has no annotations and no class folders. {_EXPECTED} {_IMAGES_ALONE}")
    if most == Strength.LABELS and len(best) > 1 and registry.sources()[best[0]] in registry.SOURCES.values():
        kinds = " and ".join(f"{_title(name)} ({found[name].name})" for name in best)
        raise InputError(f"{origin.root} has {kinds}. Choose with --source-format {'|'.join(best)}.")
    return best[0]
