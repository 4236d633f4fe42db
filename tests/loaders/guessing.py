"""A detector that is nearly right, and says the same of an image in any batch."""

import torch


def guesses(targets):
    return [_guess(target, torch.Generator().manual_seed(int(target["image_id"]))) for target in targets]


def _guess(target, generator):
    boxes, count = target["boxes"], len(target["boxes"])
    errors = torch.randn(count, 4, generator=generator).clamp(-2, 2) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2) / 12
    guess = {"boxes": boxes + errors, "scores": torch.rand(count, generator=generator), "labels": target["labels"]}
    if "masks" in target:
        guess["masks"] = target["masks"].roll(1, -1)[:, None] * 0.9
    if "keypoints" in target:
        guess["keypoints"] = target["keypoints"] + errors[:, None, :3]
    return guess
