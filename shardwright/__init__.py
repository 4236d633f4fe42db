"""Vision datasets to training shards, with loaders and an evaluation.

Each name is imported on first use, so this loads neither Beam, torch nor TensorFlow. A new name is one more import
below, with its `as`, which tells type checkers that it is public.
"""

import re
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beam_pipelines.cli.writing import sample as sample
    from beam_pipelines.conversion import convert as convert
    from beam_pipelines.diff import diff as diff
    from beam_pipelines.evaluation import evaluate as evaluate
    from beam_pipelines.export import export as export
    from beam_pipelines.prediction import predict as predict
    from beam_pipelines.runtime.runners import pipeline as pipeline
    from beam_pipelines.stages.parallel import ParallelFlatMap as ParallelFlatMap
    from beam_pipelines.stages.parallel import ParallelMap as ParallelMap
    from beam_pipelines.stages.planning import PlanShards as PlanShards
    from beam_pipelines.stages.reading import ReadSamples as ReadSamples
    from beam_pipelines.stages.records import ReadRecords as ReadRecords
    from beam_pipelines.stages.writing import Commit as Commit
    from beam_pipelines.stages.writing import WriteDataset as WriteDataset
    from beam_pipelines.stages.writing import WriteShards as WriteShards
    from transforms_lib import storage as storage
    from transforms_lib.augment.compose import Compose as Compose
    from transforms_lib.augment.geometric import CenterCrop as CenterCrop
    from transforms_lib.augment.geometric import Letterbox as Letterbox
    from transforms_lib.augment.geometric import RandomCrop as RandomCrop
    from transforms_lib.augment.geometric import RandomHorizontalFlip as RandomHorizontalFlip
    from transforms_lib.augment.geometric import RandomResizedCrop as RandomResizedCrop
    from transforms_lib.augment.geometric import Resize as Resize
    from transforms_lib.augment.values import Normalize as Normalize
    from transforms_lib.augment.values import ToRGB as ToRGB
    from transforms_lib.augment.values import ToTensor as ToTensor
    from transforms_lib.conversion.job import Job as Job
    from transforms_lib.dataset.reader import Dataset as Dataset
    from transforms_lib.dataset.reader import open_dataset as open_dataset
    from transforms_lib.dataset.record import Record as Record
    from transforms_lib.dataset.verify import verify as verify
    from transforms_lib.detection.darknet import read_darknet_cfg as read_darknet_cfg
    from transforms_lib.detection.detections import Detections as Detections
    from transforms_lib.detection.heads.anchors import AnchorModel as AnchorModel
    from transforms_lib.detection.heads.decoded import DecodedModel as DecodedModel
    from transforms_lib.detection.heads.detr import DetrModel as DetrModel
    from transforms_lib.detection.heads.end2end import EndToEndModel as EndToEndModel
    from transforms_lib.detection.heads.rtdetr import RtDetrModel as RtDetrModel
    from transforms_lib.detection.heads.yolov8 import Yolov8Model as Yolov8Model
    from transforms_lib.detection.heads.yolox import YoloxModel as YoloxModel
    from transforms_lib.detection.nms import detect as detect
    from transforms_lib.detection.nms import nms as nms
    from transforms_lib.detection.output_writer import OutputWriter as OutputWriter
    from transforms_lib.detection.yolo_layer import YoloHead as YoloHead
    from transforms_lib.editing.removal import remove as remove
    from transforms_lib.errors import InputError as InputError
    from transforms_lib.errors import ScoreTooLowError as ScoreTooLowError
    from transforms_lib.errors import ShardwrightError as ShardwrightError
    from transforms_lib.errors import StorageError as StorageError
    from transforms_lib.errors import TooManyDroppedError as TooManyDroppedError
    from transforms_lib.evaluation.analysis.comparison import compare as compare
    from transforms_lib.evaluation.metrics.coco import score_coco as score_coco
    from transforms_lib.evaluation.metrics.ranking import score_voc as score_voc
    from transforms_lib.evaluation.tables import Truth as Truth
    from transforms_lib.evaluator import Evaluator as Evaluator
    from transforms_lib.loaders import tfdata as tfdata
    from transforms_lib.loaders.pytorch import Options as Options
    from transforms_lib.loaders.pytorch import caption_loader as caption_loader
    from transforms_lib.loaders.pytorch import classification_loader as classification_loader
    from transforms_lib.loaders.pytorch import detection_loader as detection_loader
    from transforms_lib.loaders.pytorch import image_captions_loader as image_captions_loader
    from transforms_lib.loaders.pytorch import segmentation_loader as segmentation_loader
    from transforms_lib.loaders.pytorch.loader import Loader as Loader
    from transforms_lib.loaders.pytorch.map_dataset import MapDataset as MapDataset
    from transforms_lib.records import Object as Object
    from transforms_lib.records import Sample as Sample
    from transforms_lib.reports.inspection import inspect as inspect
    from transforms_lib.reports.viewer import Viewer as Viewer
    from transforms_lib.reports.viewer import view as view
    from transforms_lib.settings.conversion import Settings as Settings
    from transforms_lib.sources.bases.container import Container as Container
    from transforms_lib.sources.bases.sidecar import Sidecar as Sidecar
    from transforms_lib.sources.bases.source import Evidence as Evidence
    from transforms_lib.sources.bases.source import Source as Source
    from transforms_lib.sources.bases.table import Table as Table
    from transforms_lib.sources.catalog import Catalog as Catalog
    from transforms_lib.sources.catalog import Category as Category
    from transforms_lib.sources.files.listing import Part as Part
    from transforms_lib.text.tokenizer import tokenize as tokenize
    from transforms_lib.text.vocabulary import Vocabulary as Vocabulary
else:
    import ast

    _BLOCK = next(node for node in ast.parse(__loader__.get_source(__name__)).body if isinstance(node, ast.If))
    _MODULES = {node.names[0].name: node.module for node in _BLOCK.body}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(_MODULES[name], fromlist=[name]), name)  # as `from` does, for a submodule too

    # `import *` leaves out what needs an extra that is not installed.
    _NEEDS = {r"loaders\.pytorch\.|evaluator\.|detection\.(?!detections)": "torch", r"loaders\.tfdata": "tensorflow"}
    _lacking = [pattern for pattern, extra in _NEEDS.items() if not sys.modules.get(extra) and not find_spec(extra)]
    __all__ = [name for name in _MODULES if not any(re.search(each, f"{_MODULES[name]}.{name}") for each in _lacking)]

    def __dir__() -> list[str]:
        return list(_MODULES)
