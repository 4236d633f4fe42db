"""A batch of a model's outputs, activated only where NMS asks for them."""

import dataclasses

import torch
from torch import Tensor

from transforms_lib.detection.coding import BoxCoding, corners

# Half precision and quantised exports overshoot the range of a probability a little.
_PROBABILITY_SLACK = 0.01


@dataclasses.dataclass(frozen=True)
class Predictions:
    values: Tensor  # N x fields x M as the model gave them: box, objectness if any, classes
    coding: BoxCoding | None = None  # None where boxes are already centre and size
    logits: bool = False
    has_objectness: bool = True
    column_of_row: Tensor | None = None  # where `values` are not in the order that decoding gives

    def select(self, images: Tensor) -> "Predictions":
        return dataclasses.replace(self, values=self.values[images])

    def best_scores(self) -> tuple[Tensor, Tensor]:
        """Each box's highest score (N × M), and whether each image's values are usable (N)."""
        # The sigmoid is monotonic, so only the largest class value needs it. `amax` passes NaN on.
        best_class = self._probability(self._class_values(self.values).amax(1))
        factors = [best_class, self._probability(self.values[:, 4])] if self.has_objectness else [best_class]
        stacked = torch.stack(factors, dim=1)
        usable = (stacked - 0.5).abs().amax((1, 2)) <= 0.5 + _PROBABILITY_SLACK
        usable &= self.values[:, :4].abs().amax((1, 2)).isfinite()
        best = stacked.prod(1)
        return best if self.column_of_row is None else best.index_select(1, self.column_of_row), usable

    def decode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Corner boxes (N × K × 4) and scores (N × C × K) of the N × K boxes numbered `rows`."""
        columns = rows if self.column_of_row is None else self.column_of_row[rows]
        values = self.values.gather(2, columns[:, None].expand(-1, self.values.shape[1], -1)).float()
        boxes = values[:, :4].transpose(1, 2)
        scores = self._probability(self._class_values(values))
        if self.has_objectness:
            scores = scores.mul_(self._probability(values[:, 4:5]))
        return corners(self.coding.decode(boxes, rows) if self.coding else boxes), scores

    def _class_values(self, values: Tensor) -> Tensor:
        return values[:, 4 + self.has_objectness :]

    def _probability(self, values: Tensor) -> Tensor:
        return values.float().sigmoid() if self.logits else values.float()
