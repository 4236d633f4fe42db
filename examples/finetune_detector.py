"""Fine-tune a Faster R-CNN under Lightning, with COCO's figures after each epoch. It needs lightning and torchvision.

    shardwright sample sample
    shardwright convert sample shapes --resize letterbox --size 128
    python examples/finetune_detector.py shapes

The backbone is small and starts from nothing, so that this runs on a CPU and downloads no weights. For real work,
give `--pretrained`, which starts from torchvision's detector for COCO.
"""

import argparse

import lightning
import torch
from torchvision.models import detection
from torchvision.transforms import v2

import shardwright

AUGMENT = v2.Compose(
    [v2.RandomPhotometricDistort(), v2.RandomHorizontalFlip(), v2.RandomAffine(0, (0.1, 0.1), (0.8, 1.2))]
)


def small_detector(classes):
    layers = []
    for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1)):
        layers += [torch.nn.Conv2d(inputs, outputs, 3, stride, 1), torch.nn.BatchNorm2d(outputs), torch.nn.ReLU()]
    backbone = torch.nn.Sequential(*layers)
    backbone.out_channels = 32
    return detection.FasterRCNN(
        backbone,
        min_size=128,
        max_size=128,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((20, 32, 48),), ((1.0,),)),
        rpn_post_nms_top_n_train=32,
        rpn_post_nms_top_n_test=32,
        box_head=detection.faster_rcnn.TwoMLPHead(32 * 7 * 7, 128),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(128, classes),
    )


def pretrained_detector(classes):
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights="DEFAULT")
    features = model.roi_heads.box_predictor.cls_score.in_features
    model.roi_heads.box_predictor = detection.faster_rcnn.FastRCNNPredictor(features, classes)
    return model


class Detector(lightning.LightningModule):
    def __init__(self, model, evaluator, learning_rate):
        super().__init__()
        self.model, self.evaluator, self.learning_rate = model, evaluator, learning_rate

    def training_step(self, batch):
        return sum(self.model(*batch).values())

    def on_validation_epoch_start(self):
        self.evaluator.reset()

    def validation_step(self, batch):
        images, targets = batch
        self.evaluator.update(self.model(images), targets)

    def on_validation_epoch_end(self):
        metrics = self.evaluator.compute()
        self.log_dict({name: metrics[name] for name in ("AP", "AP50")}, prog_bar=True, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.learning_rate)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="with the splits train and val")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--out", default="detector", help="for checkpoints and scores")
    given = parser.parse_args()

    lightning.seed_everything(0)
    options = {"labels": "index+1", "normalize": False}  # the model keeps 0 for background, and normalises by itself
    train = shardwright.detection_loader(given.dataset, "train", 4, transform=AUGMENT, mosaic=0.2, **options)
    val = shardwright.detection_loader(given.dataset, "val", 4, **options)
    classes = 1 + sum(each.index is not None for each in train.dataset.manifest.classes)
    model, rate = (pretrained_detector(classes), 1e-4) if given.pretrained else (small_detector(classes), 2e-3)
    evaluator = shardwright.Evaluator(val, metric="coco")

    trainer = lightning.Trainer(max_epochs=given.epochs, default_root_dir=given.out, logger=False)
    trainer.fit(Detector(model, evaluator, rate), train, val)
    evaluator.save(f"{given.out}/scores")
    print(f"AP50 is {trainer.callback_metrics['AP50']:.3f}. See {given.out}/scores/report.html.")


if __name__ == "__main__":
    main()
