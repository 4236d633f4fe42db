"""What the viewer answers: its page, the images that pass a filter, their figures and pixels, and the ledger."""

import functools
import reprlib
from typing import Annotated

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from transforms_lib.dataset.record import Record
from transforms_lib.errors import InputError
from transforms_lib.images.encoding import encode_png
from transforms_lib.images.tiles import Window
from transforms_lib.json_values import Json
from transforms_lib.reports import page
from transforms_lib.reports.inspection.summary import describe
from transforms_lib.reports.pictures import Box, Crop, as_jpeg, close_ups
from transforms_lib.reports.record_pictures import figure_of, labels_geometry, visible_image
from transforms_lib.reports.viewer.columns import LABELS
from transforms_lib.reports.viewer.index import COMPARISONS, CONTAINS, IS_MISSING, Index
from transforms_lib.reports.viewer.scores import NO_ERROR, SCORED, Scores

IMAGES_A_PAGE, LINES_A_PAGE = 24, 100
_SIDE = 640
_PATIENCE = 0.3  # seconds for which an answer waits for what is still being read
_RECORDS_KEPT = 2 * IMAGES_A_PAGE
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]


class Query(msgspec.Struct, frozen=True):
    """All that a request may say. What is empty does not filter."""

    split: str = ""
    label: Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)] | None = None
    field: str = ""
    comparison: str = "="
    value: str = ""
    reason: str = ""
    error: str = ""
    conf: float | None = None
    find: str = ""
    keys: list[str] | None = None  # only these images, as SPLIT/ID
    start: Count = 0  # of a page
    number: Count = 0  # of one image
    side: Count = 0  # that its pixels must fit, unless they are wanted as they are stored
    left: Count = 0
    top: Count = 0
    right: Count = 0  # where only a part is wanted
    bottom: Count = 0


class Browser:
    def __init__(self, index: Index, scores: str | None) -> None:
        self._name, self._scores_name = (each and each.rstrip("/").rpartition("/")[2] for each in (index.path, scores))
        self.index = index
        self.scores = Scores(scores, self.index) if scores else None
        self._names = {item.label: item.name for item in self.index.manifest.classes}
        self._record = functools.lru_cache(_RECORDS_KEPT)(self._read_record)
        self._image = functools.lru_cache(2)(self._decode)

    def page(self) -> str:
        index, manifest = self.index, self.index.manifest
        return page.render(
            "viewer.html",
            name=self._name,
            path=index.snapshot.folder,
            manifest=manifest,
            description=describe(manifest),
            columns=index.columns,
            comparisons=[*COMPARISONS, CONTAINS, IS_MISSING],
            scores=self.scores,
            scores_name=self._scores_name,
            page_sizes={"images": IMAGES_A_PAGE, "ledger": LINES_A_PAGE},
        )

    def images(self, query: Query) -> Json:
        needs_labels, self.index.urgent = query.label is not None or bool(query.field), query.split
        waiting = self._waiting_for(labels=needs_labels, split=query.split)
        numbers = self._matching(query)
        shown = numbers[query.start : query.start + IMAGES_A_PAGE].tolist()
        return {"count": len(numbers), "numbers": shown, "waiting": waiting, "faults": self.index.faults[:3]}

    def ids(self, query: Query) -> str:
        """All that pass, as `--only` reads them. It waits for the whole dataset to be read."""
        if query.label is not None or query.field:
            self.index.has_labels.wait()
        self.index.has_ledger.wait()
        if self.index.faults:
            raise InputError(f"The list would be incomplete. {self.index.faults[0]}")
        keys = self.index.keys.take(self._matching(query)).to_pylist()
        if broken := next((key for key in keys if "\n" in key or "\r" in key), None):
            raise InputError(f"{broken!r} has a line break, so no list can name it.")
        return "".join(f"{key}\n" for key in keys)

    def _waiting_for(self, labels: bool, split: str = "") -> str:
        """In words, what an answer that is given now will lack."""
        index = self.index
        if labels and not index.has_labels.wait(_PATIENCE) and (share := index.share_read(split)) < 1:
            return f"{share:.0%} of the labels"
        if not index.has_ledger.wait(0 if labels else _PATIENCE):
            return f"{index.ledger.bytes_read / max(index.ledger.size, 1):.0%} of the ledger"
        return ""

    def _matching(self, query: Query) -> np.ndarray:
        """In the stored order, or with an error the worst first."""
        index, chosen = self.index, np.zeros(len(self.index.keys), bool)
        numbers = index.splits.get(query.split, range(0)) if query.split else range(len(chosen))
        chosen[numbers.start : numbers.stop] = True
        is_error = self.scores and query.error not in ("", SCORED, NO_ERROR)
        if query.label is not None and not is_error:  # a false detection is of a class that the image may lack
            chosen &= index.having(LABELS, lambda labels: pc.equal(labels, query.label))
        if query.field and (query.value or query.comparison == IS_MISSING):
            chosen &= index.compared(query.field, query.comparison, query.value)
        if query.reason:
            chosen &= index.with_reason(query.reason)
        if query.find:
            chosen &= index.named(query.find.strip())
        if query.keys is not None:
            chosen &= index.among(pa.array(query.keys, pa.string()))
        if not (self.scores and query.error):
            return np.flatnonzero(chosen)
        merits = self.scores.merits(query.error, query.conf, self._class_name(query)).astype(float)
        found = np.flatnonzero(chosen & (merits > 0))
        return found[np.argsort(-merits[found], kind="stable")]

    def _class_name(self, query: Query) -> str | None:
        return None if query.label is None else self._names.get(query.label, str(query.label))

    def ledger(self, query: Query) -> Json:
        index, waiting = self.index, self._waiting_for(labels=False)
        spans = index.ledger.find(query.split, query.reason, query.find.strip())
        lines = index.ledger.lines(spans[query.start : query.start + LINES_A_PAGE])
        numbers = np.flatnonzero(
            index.among(pa.array([f"{line.split}/{line.id}" for line in lines], pa.string()), True)
        )
        pictured: dict[str, list[int]] = {}
        for key, number in zip(index.source_keys.take(numbers).to_pylist(), numbers.tolist(), strict=True):
            pictured.setdefault(key, []).append(number)
        rows = page.render("ledger_lines.html", lines=lines, pictured=pictured)
        return {"count": len(spans), "rows": rows, "pictured": pictured, "waiting": waiting, "faults": index.faults[:3]}

    def figure(self, query: Query) -> str:
        index, number = self.index, query.number
        record = self._record(number)
        notes = index.ledger.lines(index.ledger.find(keys=[index.source_keys[number].as_py()]))
        figure, found, words = figure_of(record, index.manifest, notes), list[Box](), list[str]()
        if self.scores:
            geometry = labels_geometry(record, notes)
            found, words = self.scores.shown(number, geometry, query.error, query.conf, self._class_name(query))

        def crop(window: Window, side: int) -> Crop:
            return Crop(
                window, "pixels?number={}&side={}&left={}&top={}&right={}&bottom={}".format(number, side, *window)
            )

        window, _, stored, *_ = figure.picture
        stored = [box._replace(kind=f"{box.kind} dim") if _is_beside_the_point(box, query) else box for box in stored]
        wanted = [
            box for box in (found if query.error else stored) if not {"dim", "correct", "ignored"} & {*box.kind.split()}
        ]
        picture = figure.picture._replace(
            crops=[crop(window, _SIDE)],
            boxes=[*found, *stored],
            close_ups=close_ups(wanted, window, crop),
            full=f"pixels?number={number}",
        )
        attributes = {"data-key": index.keys[number].as_py(), "class": "scored" if found else None}
        shown = figure._replace(picture=picture, words=words, attributes=attributes)
        fields = {name: _in_brief(value) for name, value in record.fields.items() if value is not None}
        return page.render("viewer/figure.html", shown=shown, fields=fields)

    def pixels(self, query: Query) -> tuple[bytes, str]:
        """And their type."""
        record, window = self._record(query.number), Window(query.left, query.top, query.right, query.bottom)
        if query.side and not (
            min(window.size) > 0 and window.right <= record.size[0] and window.bottom <= record.size[1]
        ):
            raise InputError(f"{list(window)} is no part of image {record.id}.")
        if query.side and (window.size != record.size or max(record.size) > query.side):
            return as_jpeg(self._image(query.number).crop(window), query.side), "image/jpeg"
        if record.encoded.encoding in ("jpeg", "png"):
            return record.encoded.image, f"image/{record.encoded.encoding}"
        return encode_png(np.asarray(self._image(query.number))), "image/png"

    def _read_record(self, number: int) -> Record:
        dataset, position = self.index.locate(number)
        return dataset[position]

    def _decode(self, number: int) -> Image.Image:
        record = self._record(number)  # through a copy, which keeps the decoded pixels out of the cache of records
        return visible_image(Record(record.encoded, self.index.manifest.contents), self.index.locate(number)[0])


def _is_beside_the_point(box: Box, query: Query) -> bool:
    return query.label is not None and box.attributes.get("data-label", query.label) != query.label


def _in_brief(value: object) -> str:
    """Text whole, and of a long list only its start."""
    listed = value.tolist() if isinstance(value, np.ndarray) else value
    return listed if isinstance(listed, str) else reprlib.repr(listed) if isinstance(listed, list) else str(listed)
