"""One of two ranks under torchrun: DATASET FOLDER. It trains with each framework, and leaves what it saw in FOLDER."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
import transformers
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint

from shardwright import Evaluator, MapDataset, RandomCrop, detection_loader
from tests.loaders.guessing import guesses

BATCH, EPOCHS = 2, 3
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def training_loader(path, **options):
    return detection_loader(path, None, BATCH, train=True, transform=RandomCrop(64), **options)


def described(images, targets):
    return [[target["id"], round(image.sum().item())] for image, target in zip(images, targets, strict=True)]


class Model(lightning.LightningModule):
    def __init__(self, evaluator=None):
        super().__init__()
        self.weight, self.evaluator, self.seen, self.scores = torch.nn.Parameter(torch.ones(1)), evaluator, [], []

    def training_step(self, batch):
        self.seen.append(described(*batch))
        return self.weight * batch[0].mean()

    def validation_step(self, batch):
        self.evaluator.update(guesses(batch[1]), batch[1])

    def on_validation_epoch_end(self):
        self.scores.append(self.evaluator.compute())
        self.evaluator.reset()

    def predict_step(self, batch):
        return described(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def with_lightning(path, folder):
    """Its first loaders are built before the processes have joined."""
    loader, validation = training_loader(path, num_workers=1), detection_loader(path, None, 5, train=False)
    options = {"devices": 2, "strategy": "ddp", "max_epochs": EPOCHS, "num_sanity_val_steps": 0, **QUIET}
    model, saving = (
        Model(Evaluator(validation)),
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
    )
    lightning.Trainer(callbacks=[saving], **options).fit(model, loader, validation)
    resumed = {step: Model() for step in (3, 4)}
    for step, again in resumed.items():
        trainer = lightning.Trainer(enable_checkpointing=False, limit_val_batches=0, **options)
        trainer.fit(again, training_loader(path), ckpt_path=folder / f"step={step}.ckpt")
    return {"seen": model.seen, "resumed": {step: each.seen for step, each in resumed.items()}, "scores": model.scores}


def with_torch_alone(path):
    loader, stopped, resumed = (training_loader(path, reshuffle=True) for _ in range(3))
    stopped.set_epoch(1)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    return {"seen": _passes(loader, EPOCHS), "resumed": {4: _passes(resumed, 2)}}


def with_accelerate(path):
    accelerator = Accelerator(cpu=True)
    loader, resumed = accelerator.prepare(training_loader(path), training_loader(path))
    rest = accelerator.skip_first_batches(resumed, 1)
    rest.set_epoch(1)
    resumed.set_epoch(2)
    validation = accelerator.prepare(detection_loader(path, None, 5, train=False))
    evaluator = Evaluator(validation)
    for _, targets in validation:
        evaluator.update(guesses(targets), targets)
    seen = {"seen": _passes(loader, EPOCHS), "resumed": {4: _passes(rest, 1) + _passes(resumed, 1)}}
    return seen | {"scores": [evaluator.compute()]}


def with_state_loaded_before(path):
    """The epoch after the resumed one must follow it, with no further call."""
    stopped = training_loader(path)
    stopped.set_epoch(1)
    next(iter(stopped))
    accelerator, fabric = Accelerator(cpu=True), lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    resumed = {}
    for name, prepare in (("accelerate", accelerator.prepare), ("fabric", fabric.setup_dataloaders)):
        loader = training_loader(path)
        loader.load_state_dict(stopped.state_dict())
        resumed[name] = _passes(prepare(loader), 2)
    loader = accelerator.prepare(training_loader(path))
    rest = accelerator.skip_first_batches(loader, 1)
    rest.set_epoch(1)
    return resumed | {"skipped": _passes(rest, 1) + _passes(loader, 1)}


class OneReplica(lightning.pytorch.strategies.DDPStrategy):
    """It answers as ModelParallelStrategy does for one model over two devices, which needs GPUs."""

    distributed_sampler_kwargs = property(lambda self: {"num_replicas": 1, "rank": 0})


def with_one_replica(path):
    options = {"devices": 2, "max_epochs": 1, "limit_val_batches": 0, "enable_checkpointing": False, **QUIET}
    lightning.Trainer(strategy=OneReplica(), **options).fit(model := Model(), training_loader(path))
    return model.seen


def _passes(loader, count):
    return [described(*batch) for _ in range(count) for batch in loader]


class Detr(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, pixel_values, pixel_mask, labels):
        self.seen.append([[round(image.sum().item()), 0] for image in pixel_values])
        return {"loss": self.weight.sum() * pixel_values.mean()}


def with_transformers(path, folder):
    dataset, models = MapDataset(path), [Detr(), Detr()]
    options = {"per_device_train_batch_size": BATCH, "num_train_epochs": EPOCHS, "save_steps": 4, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, ddp_backend="gloo", report_to=[], disable_tqdm=True, **options)
    for model, checkpoint in zip(models, (None, str(folder / "checkpoint-4")), strict=True):
        trainer = transformers.Trainer(model, arguments, dataset.collate_for_transformers, dataset)
        trainer.train(resume_from_checkpoint=checkpoint)
    return {"seen": models[0].seen, "resumed": {4: models[1].seen}}


if __name__ == "__main__":
    path, folder = map(Path, sys.argv[1:])
    found = {
        "lightning": with_lightning(path, folder),
        "torch": with_torch_alone(path),
        "accelerate": with_accelerate(path),
        "loaded before": with_state_loaded_before(path),
        "one replica": with_one_replica(path),
        "transformers": with_transformers(path, folder),
    }
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
