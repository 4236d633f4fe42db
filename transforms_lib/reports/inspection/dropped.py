"""Where an object that was dropped would have been on its picture. The ledger says so in words."""

import re
from collections.abc import Iterator

import numpy as np

from transforms_lib.dataset.manifest import LedgerLine
from transforms_lib.images.geometry import Geometry
from transforms_lib.reports import page

_NUMBER = r"(-?[\d.]+(?:e[+-]\d+)?)"
_DESCRIBED = re.compile(rf"(.*) at \[{', '.join([_NUMBER] * 4)}\] ")  # as by `converting.screening.describe`
_STATED_SIZE = re.compile(r"states (\d+)x(\d+)")
_FARTHEST_FRACTION = 1.5
_LEAST_SHARE = 0.03  # of the picture's longer side, so that a box with no area, or outside, can be seen


def dropped_boxes(notes: list[LedgerLine], geometry: Geometry) -> Iterator[page.Box]:
    for line in notes:
        if line.reason == "size_rescaled" and (stated := _STATED_SIZE.search(line.detail)):
            geometry = geometry._replace(source=(int(stated[1]), int(stated[2])))
    least = _LEAST_SHARE * max(geometry.canvas)
    for line in notes:
        if line.action == "dropped_object" and (described := _DESCRIBED.match(line.detail)):
            corners = np.array(described.groups()[1:], float).reshape(2, 2)
            are_fractions = 0 < corners.max() <= _FARTHEST_FRACTION  # as a source such as YOLO states them
            low, high = np.sort(geometry.map_points(corners * geometry.source if are_fractions else corners), axis=0)
            low = low.clip(0, np.subtract(geometry.canvas, least).clip(0))
            high = np.minimum(np.maximum(high, low + least), geometry.canvas)
            yield page.Box([*low.tolist(), *high.tolist()], f"dropped {described[1]}: {line.reason}", "dropped", {})
