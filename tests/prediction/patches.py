"""A detector that is right only if it gets RGB on the 0-1 scale, so any loss is the pipeline's."""

import torch

CATEGORIES = [{"id": 5, "name": "red"}, {"id": 9, "name": "blue"}]


class FindPatch(torch.nn.Module):
    """An end2end head: the bounds of the red or blue in each image."""

    def forward(self, images):
        tint = images[:, 2] - images[:, 0]
        inside = (tint.abs() > 0.5).float()
        columns, rows = inside.amax(1), inside.amax(2)
        left, top = columns.argmax(1), rows.argmax(1)
        found = left, top, left + columns.sum(1), top + rows.sum(1), tint.abs().amax((1, 2)), tint.sum((1, 2)) > 0
        return torch.stack([column.float() for column in found], dim=1)[:, None]


find_patch = FindPatch()
