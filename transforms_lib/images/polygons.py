"""Oriented boxes, as four corners: from a centre, a size and an angle, and how much two of them overlap."""

import numpy as np

_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def corners_of(boxes: np.ndarray, angles: np.ndarray | float = 0) -> np.ndarray:
    """N × 4 × 2, of N × 4 upright boxes that are turned clockwise about their centres, by radians."""
    centres, halves = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2, (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    turned = (halves * _SIGNS) @ [1, 1j] * np.exp(1j * np.reshape(angles, (-1, 1)))
    return centres + np.stack([turned.real, turned.imag], axis=-1)


def enclosing_boxes(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


class Polygons:
    def __init__(self, corners: np.ndarray) -> None:
        import shapely  # here, since few runs need it

        self.boxes, self._shapes = enclosing_boxes(corners), shapely.polygons(corners)
        crossed = ~shapely.is_valid(self._shapes)  # as when corners are not given in turn
        self._shapes[crossed] = shapely.convex_hull(self._shapes[crossed])
        self.areas = shapely.area(self._shapes)

    def shared_areas(
        self, rows: np.ndarray, others: "Polygons", columns: np.ndarray, least_iou: float = 0
    ) -> np.ndarray:
        """A matrix, with 0 for a pair whose enclosing boxes show that its IoU can't be above `least_iou`."""
        import shapely

        first, second = self.boxes[rows, None], others.boxes[columns]
        sides = np.minimum(first[..., 2:], second[:, 2:]) - np.maximum(first[..., :2], second[:, :2])
        own, theirs = self.areas[rows, None], others.areas[columns]
        most = np.minimum(sides.clip(0).prod(-1), np.minimum(own, theirs))
        row, column = np.nonzero(most > least_iou * (own + theirs - most))
        shared = np.zeros(most.shape)
        shared[row, column] = shapely.area(
            shapely.intersection(self._shapes[rows[row]], others._shapes[columns[column]])
        )
        return shared

    def ious(self, rows: np.ndarray, others: "Polygons", columns: np.ndarray, least: float = 0) -> np.ndarray:
        shared = self.shared_areas(rows, others, columns, least)
        return shared / (self.areas[rows, None] + others.areas[columns] - shared).clip(np.spacing(1))


def visible_part(corners: np.ndarray, window: tuple[int, ...]) -> tuple[float, np.ndarray, np.ndarray]:
    """The share of an oriented box that lies in a window, the box at its angle round that part, and the upright one."""
    import shapely

    whole = shapely.convex_hull(shapely.multipoints(corners))
    part = shapely.intersection(whole, shapely.box(*window))
    if not part.area:
        return 0, corners, np.zeros(4)
    turn = np.exp(1j * np.angle((corners[1] - corners[0]) @ [1, 1j]))
    points = shapely.get_coordinates(part) @ [1, 1j] / turn
    box = np.array([[points.real.min(), points.imag.min(), points.real.max(), points.imag.max()]])
    turned = corners_of(box)[0] @ [1, 1j] * turn
    return part.area / whole.area, np.stack([turned.real, turned.imag], 1), np.array(part.bounds)
