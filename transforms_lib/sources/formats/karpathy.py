"""The JSON of caption splits that Karpathy made for COCO and Flickr, and that other datasets follow."""

import posixpath
import re
from collections.abc import Iterator

from transforms_lib.errors import InputError
from transforms_lib.records import Sample
from transforms_lib.sources.bases.table import Table
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.parsers.documents import as_dict, as_list, load_json
from transforms_lib.sources.parsers.shapes import drop_object
from transforms_lib.sources.splits import stated_split
from transforms_lib.sources.values import to_id

_SIGNS = tuple(map(re.compile, (rb"^\s*\{", rb'"sentences"\s*:\s*\[', rb'"file_?name"\s*:', rb'"images"\s*:\s*\[')))
_READ = frozenset(("filename", "file_name", "filepath", "split", "sentences", "sentids"))


class Karpathy(Table):
    title = "Karpathy's caption splits"
    ids = "stated"
    suffixes = (".json",)

    @classmethod
    def recognises(cls, table: Part) -> bool:
        return all(sign.search(table.peek()) for sign in _SIGNS)

    def read(self, part: Part) -> Iterator[Sample]:
        images = as_dict(load_json(part)).get("images")
        if not isinstance(images, list):
            raise InputError(f"{part.file.path} has no list of `images`. Check the path and --source-format.")
        for number, image in enumerate(images):
            yield self._sample(as_dict(image), part, f"{part.name}, images[{number}]")

    def _sample(self, image: dict[str, object], part: Part, place: str) -> Sample:
        name = image.get("filename") or image.get("file_name")
        sample = Sample(stated_split(str(image.get("split") or "")) or part.split, "", "", None)
        if isinstance(name, str):
            own_id = image.get("cocoid", image.get("imgid"))
            sample.id = "" if own_id is None else to_id(own_id)
            sample.file_name = posixpath.join(str(image.get("filepath") or ""), name)
        else:
            sample.id, sample.listed = place, False
            drop_object(sample, "bad_label", f"{place} has no filename")
        for number, sentence in enumerate(as_list(image.get("sentences"))):
            if (caption := _caption(sentence)) is None:
                drop_object(sample, "bad_label", f"{place}.sentences[{number}] has neither `raw` nor `tokens`")
            else:
                sample.captions.append(caption)
        if self.settings.fields:
            sample.fields = {key: value for key, value in image.items() if key not in _READ}
        return sample


def _caption(sentence: object) -> str | None:
    raw, tokens = (sentence.get("raw"), sentence.get("tokens")) if isinstance(sentence, dict) else (sentence, None)
    if isinstance(raw, str):
        return raw
    return " ".join(map(str, tokens)) if isinstance(tokens, list) else None
