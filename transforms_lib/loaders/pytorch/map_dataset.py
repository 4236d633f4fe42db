"""Examples by number, for whatever builds its own DataLoader."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from transforms_lib.augment.targets import Target
from transforms_lib.dataset.reader import open_dataset
from transforms_lib.errors import InputError
from transforms_lib.loaders.items import chosen_kind
from transforms_lib.loaders.pytorch.examples import Examples
from transforms_lib.loaders.pytorch.kinds import (
    KINDS,
    Batch,
    Captions,
    Classification,
    Detection,
    Example,
    Options,
    Segmentation,
)
from transforms_lib.loaders.pytorch.tensors import CPU, on_device, padded_stack
from transforms_lib.storage.base import PathLike
from transforms_lib.text.vocabulary import Vocabulary

_OF_LOADERS = {
    *("shuffle", "reshuffle", "seed", "run_length", "drop_last", "device", "rank", "world_size"),
    *("num_workers", "prefetch_factor", "multiprocessing_context", "pin_memory", "collate_fn"),
    *("epoch_size", "balance", "batch_by", "decode"),
}
_IGNORED = -100  # by torch's cross entropy


class MapDataset(torch.utils.data.Dataset):
    """`dataset[n]` is `(image, label)`, transformed and normalised, as a loader of that `kind` would batch it.

    Its transforms draw from the global generators, which a DataLoader seeds for each worker and epoch.
    """

    def __init__(self, path: PathLike, split: str | None = None, *, kind: str | None = None, **options: Any) -> None:
        if idle := sorted(options.keys() & _OF_LOADERS):
            raise InputError(f"{idle[0]}= does nothing for a dataset. Give it to what builds the DataLoader.")
        if isinstance(path, Mapping):
            raise InputError("A dataset has no order, so it can't weigh a mixture. Use a loader, or merge the sources.")
        kind = chosen_kind(open_dataset(path, split), kind)
        self.examples = Examples(KINDS[kind], path, split, Options(batch_by=None, **options))
        self.records = self.examples.dataset
        self._items = self.examples.kind.items(self.records)

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.examples.vocabulary

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, number: int) -> Example:
        return self.__getitems__([number])[0]

    def __getitems__(self, numbers: Sequence[int]) -> list[Example]:
        return self.examples.finished([self._items[number].tolist() for number in numbers])

    def collate(self, examples: Sequence[Example]) -> Batch:
        """A `collate_fn` that gives a loader's batches."""
        images, *rest = zip(*examples, strict=True)
        kind, differ = self.examples.kind, len({image.shape for image in images}) > 1
        stack: Callable[..., torch.Tensor] = padded_stack if isinstance(kind, Segmentation) else torch.stack
        batch = list(images) if differ and isinstance(kind, Detection) else stack(images)
        return batch, *(on_device(part, CPU) for part in kind.collate(*rest))

    def collate_for_transformers(self, examples: Sequence[Example]) -> dict[str, object]:
        """A `data_collator` for Hugging Face's Trainer, with the names that its models take."""
        (images, labels, *rest), kind = self.collate(examples), self.examples.kind
        if isinstance(kind, Detection):
            return _for_detr(images, labels)
        fields = rest.pop() if kind.fields else {}
        if isinstance(kind, Classification | Segmentation):
            return {"pixel_values": images, "labels": labels, **fields}
        if not isinstance(kind, Captions) or kind.form.is_text:
            raise InputError('A model takes token ids of one caption. Give kind="caption", and leave out text=True.')
        real = torch.arange(labels.shape[1]) < torch.tensor(rest[0])[:, None]
        tokens = {"input_ids": labels, "attention_mask": real.long(), "labels": labels.masked_fill(~real, _IGNORED)}
        return {"pixel_values": images, **tokens, **fields}


def _for_detr(images: Sequence[torch.Tensor], targets: Sequence[Target]) -> dict[str, object]:
    """Images are padded at the right and bottom. Boxes are centre and size, as fractions of their own image."""
    pixels = padded_stack(images)
    shown = padded_stack([torch.ones(image.shape[1:], dtype=torch.long) for image in images])
    height, width = pixels.shape[2:]
    labels = []
    for image, target in zip(images, targets, strict=True):
        rows, columns = image.shape[1:]
        first, last = (target["boxes"].reshape(-1, 2, 2) / torch.tensor([columns, rows])).unbind(1)
        labels.append({"class_labels": target["labels"], "boxes": torch.cat([(first + last) / 2, last - first], 1)})
        if "masks" in target:
            labels[-1]["masks"] = torch.nn.functional.pad(target["masks"], (0, width - columns, 0, height - rows))
    return {"pixel_values": pixels, "pixel_mask": shown, "labels": labels}
