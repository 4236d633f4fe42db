import json
import os
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.ops import box_convert

from shardwright import Evaluator, InputError, Resize
from tests.loaders.frameworks import QUIET, Model, described, training_loader
from tests.loaders.guessing import guesses
from tests.loaders.painted import IMAGES
from tests.stores import free_port
from transforms_lib.loaders import pytorch

ROOT = Path(__file__).resolve().parents[2]
STEPS = 3  # of an epoch, on two ranks
each_framework = pytest.mark.parametrize("framework", ["lightning", "torch", "accelerate", "transformers"])


@pytest.fixture(scope="module")
def ranks(painted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", "-m", "tests.loaders.frameworks", painted(), folder]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    assert "reshuffle=True" not in done.stderr
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
@each_framework
def test_two_ranks_share_each_epoch_once_and_epochs_differ(ranks, framework):
    batches = [rank[framework]["seen"] for rank in ranks]
    assert list(map(len, batches)) == [3 * STEPS] * 2
    epochs = [
        tuple(name for own in batches for batch in own[start : start + STEPS] for name, _ in batch)
        for start in range(0, 3 * STEPS, STEPS)
    ]
    assert [len(set(epoch)) for epoch in epochs] == [IMAGES] * 3 and len(set(epochs)) == 3


@pytest.mark.slow
@each_framework
def test_a_checkpoint_resumes_where_it_was_made(ranks, framework):
    for own in (rank[framework] for rank in ranks):
        assert own["resumed"] == {step: own["seen"][int(step) :] for step in {"4", *own["resumed"]}}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_a_framework_gives_the_batches_and_the_figures_of_a_bare_loop(painted, ranks, framework):
    loader = pytorch.detection_loader(painted(), train=False)
    evaluator, [(_, targets)] = Evaluator(loader), loader
    evaluator.update(guesses(targets), targets)
    for rank in ranks:
        assert rank[framework]["seen"] == rank["torch"]["seen"]
        assert rank[framework]["scores"][-1] == evaluator.compute()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["accelerate", "fabric", "skipped"])
def test_a_wrapper_that_counts_its_own_passes_goes_on_from_the_resumed_epoch(ranks, way):
    for rank in ranks:
        assert rank["loaded before"][way] == rank["torch"]["seen"][STEPS + 1 :]


@pytest.mark.slow
def test_ranks_that_share_a_model_get_the_same_batches(painted, ranks):
    assert (
        ranks[0]["one replica"] == ranks[1]["one replica"] == [described(*each) for each in training_loader(painted())]
    )


@pytest.mark.filterwarnings("ignore")
def test_a_prediction_writer_is_told_the_records_of_each_batch(painted):
    class Writer(lightning.pytorch.callbacks.BasePredictionWriter):
        def write_on_batch_end(self, trainer, module, prediction, positions, *_):
            written.append(([name for name, _ in prediction], [loader.dataset[at].id for at in positions]))

    written, loader = [], training_loader(painted())
    lightning.Trainer(callbacks=[Writer("batch")], enable_checkpointing=False, **QUIET).predict(Model(), loader)
    assert len(written) == len(loader) and all(predicted == told for predicted, told in written)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_a_hook", [False, True])
def test_lightning_can_build_a_loader_again_to_predict_and_to_overfit(painted, in_a_hook):
    class Data(lightning.LightningDataModule):
        train_dataloader = predict_dataloader = lambda self: training_loader(painted())

    given = Data() if in_a_hook else training_loader(painted())
    trainer = lightning.Trainer(enable_checkpointing=False, **QUIET)
    assert trainer.predict(Model(), given) == [described(*batch) for batch in training_loader(painted())]

    model, options = Model(), {"max_epochs": 2, "overfit_batches": 1, "enable_checkpointing": False}
    model.validation_step = None
    lightning.Trainer(**options, **QUIET).fit(model, given)
    first, second = ([name for name, _ in batch] for batch in model.seen)
    assert first == second and len(first) == 2


@pytest.mark.filterwarnings("ignore")
def test_lightning_resumes_at_the_next_epoch_from_its_usual_checkpoint(painted, tmp_path):
    whole, rest = Model(), Model()
    options = {"default_root_dir": tmp_path, "limit_val_batches": 0, **QUIET}
    first = lightning.Trainer(max_epochs=1, **options)
    first.fit(Model(), training_loader(painted()))
    checkpoint = first.checkpoint_callback.best_model_path
    lightning.Trainer(max_epochs=2, **options).fit(rest, training_loader(painted()), ckpt_path=checkpoint)
    lightning.Trainer(max_epochs=2, **options).fit(whole, training_loader(painted()))
    assert rest.seen == whole.seen[6:] != whole.seen[:6]


def test_a_loader_is_a_data_loader_whose_dataset_is_the_records(painted):
    loader = training_loader(painted(), rank=1, world_size=2)
    assert isinstance(loader, DataLoader) and (loader.batch_size, loader.sampler.rank) == (2, 1)
    assert [loader.dataset[position].id for position in loader.sampler] == loader.ids()
    assert next(iter(DataLoader(loader.dataset, 3, collate_fn=list))) == loader.dataset[:3]
    with pytest.raises(InputError, match="MapDataset"):
        next(iter(DataLoader(loader.dataset, 3, collate_fn=loader.collate_fn)))
    with pytest.raises(TypeError, match="MapDataset"):
        next(iter(DataLoader(loader, 3)))


@pytest.mark.parametrize("kind", ["caption", "image_captions", "detection", "classification"])
def test_the_map_dataset_gives_a_loaders_batches(boxed, colours, kind):
    path, options = colours() if kind == "classification" else boxed, {"train": False, "transform": Resize((9, 12))}
    dataset, loader = (
        pytorch.MapDataset(path, kind=kind, **options),
        getattr(pytorch, f"{kind}_loader")(path, **options),
    )
    actual, expected = next(iter(DataLoader(dataset, 32, collate_fn=dataset.collate))), next(iter(loader))
    for target in (*actual[1], *expected[1]) if kind == "detection" else ():
        del target["id"]
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert len(dataset) == len(loader.ids()) and torch.equal(dataset[3][0], expected[0][3])
    with pytest.raises(InputError, match="seed= does nothing"):
        pytorch.MapDataset(path, seed=1)


def test_the_collator_for_transformers_names_each_kind_as_its_models_do(painted, boxed):
    dataset = pytorch.MapDataset(painted(), train=False)
    examples = [dataset[number] for number in range(4)]
    examples[0] = examples[0][0][:, :90, :127], examples[0][1] | {"masks": examples[0][1]["masks"][:, :90, :127]}
    batch = dataset.collate_for_transformers(examples)
    assert batch["pixel_mask"].sum(dim=(1, 2)).tolist() == [90 * 127, *[96 * 128] * 3]
    for (image, target), label in zip(examples, batch["labels"], strict=True):
        expected = box_convert(target["boxes"], "xyxy", "cxcywh") / torch.tensor(image.shape[:0:-1] * 2)
        torch.testing.assert_close(label["boxes"], expected)

    dataset = pytorch.MapDataset(boxed, kind="caption")
    batch = dataset.collate_for_transformers([dataset[number] for number in range(9)])
    assert torch.equal(batch["labels"] == -100, batch["input_ids"] == 0) and not batch["attention_mask"].all()
