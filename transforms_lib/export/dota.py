"""DOTA: SPLIT/images/ and SPLIT/labelTxt/, with four corners, a class and a difficulty on each line."""

import itertools

from transforms_lib.dataset.record import Record
from transforms_lib.export.target import Entry, Indexes, Lines, Name, Target
from transforms_lib.sources.parsers.shapes import corners


class Dota(Target):
    title = "DOTA"
    holds = frozenset(("corners", "flags"))
    lists_classes = False

    def image_folder(self, split: str) -> str:
        return f"{split}/images"

    def label_folders(self, split: str) -> dict[str, str]:
        return {f"{split}/labelTxt": ".txt"}

    def entry(self, record: Record, name: Name, image_file: str) -> Entry:
        entry, lines = Entry(), []
        for item in record.annotation.objects:
            x1, y1, x2, y2 = item.box
            numbers = item.corners or itertools.chain(*corners((x1, y1, x2, y2)))
            word = "-".join(item.name.split()) or "_"
            lines.append(
                f"{' '.join(str(round(value, 3)) for value in numbers)} {word} {int(item.difficult or item.crowd)}\n"
            )
            entry.losses.update(names_changed=word != item.name, crowds_as_difficult=item.crowd)
            entry.losses.update(flags=item.truncated or item.pose != "Unspecified")
        entry.files[f"{name.split}/labelTxt/{name.stem}.txt"] = "".join(lines).encode()
        return entry

    def indexes(self, lines: Lines) -> Indexes:
        return {}
