"""An image and a caption file of the same stem."""

import re

from transforms_lib.records import Sample
from transforms_lib.sources.bases.sidecar import Sidecar
from transforms_lib.sources.bases.source import Evidence, Strength
from transforms_lib.sources.files.listing import Part
from transforms_lib.sources.files.overview import Overview

_LETTER = re.compile(rb"[A-Za-z\x80-\xff]")
_COORDINATES = re.compile(rb"(?:(?<![\w.])-?\d[\d.e+-]*[ \t,;()\[\]]+){3}-?\d")  # as in labels of boxes
_FILES_PEEKED = 10


class CaptionPairs(Sidecar):
    title = "captions"
    suffixes = (".txt", ".caption")

    @classmethod
    def recognises(cls, label: Part) -> bool:
        return bool(_LETTER.search(label.peek())) and not _COORDINATES.search(label.peek())

    @classmethod
    def detect(cls, overview: Overview) -> Evidence | None:
        texts = [part for part in overview.sidecars(*cls.suffixes)[:_FILES_PEEKED] if part.peek().strip()]
        captions = list(filter(cls.recognises, texts))
        if 2 * len(captions) <= len(texts):
            return None
        return Evidence(
            captions[0].name, Strength.LABELS if overview.most_images_have(*cls.suffixes) else Strength.LAYOUT
        )

    def is_stray(self, label: Part) -> bool:
        return True  # since any text could be a caption

    def read_label(self, label: Part, sample: Sample) -> None:
        """The whole file is one caption, however many lines it has."""
        sample.captions = ["\n".join(label.text().strip().splitlines())]
