"""Vision datasets to training shards, with loaders and an evaluation.

Each name is imported on first use, so this loads neither Beam, torch nor TensorFlow. A new name is one more import
below, with its `as`, which tells type checkers that it is public.
"""

import re
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from transforms_lib.lazy import imported_for_typing, lazy_getattr

if TYPE_CHECKING:
    from beam_pipelines import Commit as Commit
    from beam_pipelines import Job as Job
    from beam_pipelines import ParallelFlatMap as ParallelFlatMap
    from beam_pipelines import ParallelMap as ParallelMap
    from beam_pipelines import PlanShards as PlanShards
    from beam_pipelines import ReadRecords as ReadRecords
    from beam_pipelines import ReadSamples as ReadSamples
    from beam_pipelines import WriteShards as WriteShards
    from beam_pipelines import convert as convert
    from beam_pipelines import diff as diff
    from beam_pipelines import evaluate as evaluate
    from beam_pipelines import export as export
    from beam_pipelines import pipeline as pipeline
    from beam_pipelines import predict as predict
    from beam_pipelines.cli.sample import sample as sample
    from transforms_lib import Vocabulary as Vocabulary
    from transforms_lib import open_dataset as open_dataset
    from transforms_lib import storage as storage
    from transforms_lib import tokenize as tokenize
    from transforms_lib.detection import Detections as Detections
    from transforms_lib.detection import Truth as Truth
    from transforms_lib.detection import score_coco as score_coco
    from transforms_lib.detection import score_voc as score_voc
    from transforms_lib.detection.darknet import read_darknet_cfg as read_darknet_cfg
    from transforms_lib.detection.heads import YoloHead as YoloHead
    from transforms_lib.detection.models import AnchorModel as AnchorModel
    from transforms_lib.detection.models import DecodedModel as DecodedModel
    from transforms_lib.detection.models import Yolov8Model as Yolov8Model
    from transforms_lib.detection.models import YoloxModel as YoloxModel
    from transforms_lib.detection.nms_free import DetrModel as DetrModel
    from transforms_lib.detection.nms_free import EndToEndModel as EndToEndModel
    from transforms_lib.detection.nms_free import RtDetrModel as RtDetrModel
    from transforms_lib.detection.output_writer import OutputWriter as OutputWriter
    from transforms_lib.detection.suppression import detect as detect
    from transforms_lib.detection.suppression import nms as nms
    from transforms_lib.errors import InputError as InputError
    from transforms_lib.errors import ScoreTooLowError as ScoreTooLowError
    from transforms_lib.errors import ShardwrightError as ShardwrightError
    from transforms_lib.errors import StorageError as StorageError
    from transforms_lib.errors import TooManyDroppedError as TooManyDroppedError
    from transforms_lib.evaluation.analysis.comparing import compare as compare
    from transforms_lib.evaluator import Evaluator as Evaluator
    from transforms_lib.images.transforms import CenterCrop as CenterCrop
    from transforms_lib.images.transforms import Compose as Compose
    from transforms_lib.images.transforms import Letterbox as Letterbox
    from transforms_lib.images.transforms import Normalize as Normalize
    from transforms_lib.images.transforms import RandomCrop as RandomCrop
    from transforms_lib.images.transforms import RandomHorizontalFlip as RandomHorizontalFlip
    from transforms_lib.images.transforms import RandomResizedCrop as RandomResizedCrop
    from transforms_lib.images.transforms import Resize as Resize
    from transforms_lib.images.transforms import ToRGB as ToRGB
    from transforms_lib.images.transforms import ToTensor as ToTensor
    from transforms_lib.loaders import tfdata as tfdata
    from transforms_lib.loaders.pytorch import Loader as Loader
    from transforms_lib.loaders.pytorch import MapDataset as MapDataset
    from transforms_lib.loaders.pytorch import Options as Options
    from transforms_lib.loaders.pytorch import caption_loader as caption_loader
    from transforms_lib.loaders.pytorch import classification_loader as classification_loader
    from transforms_lib.loaders.pytorch import detection_loader as detection_loader
    from transforms_lib.loaders.pytorch import image_captions_loader as image_captions_loader
    from transforms_lib.records import Object as Object
    from transforms_lib.records import Sample as Sample
    from transforms_lib.reports.inspection import inspect as inspect
    from transforms_lib.settings import Settings as Settings
    from transforms_lib.shards.dataset import Dataset as Dataset
    from transforms_lib.shards.record import Record as Record
    from transforms_lib.shards.verifying import verify as verify
    from transforms_lib.sources.bases.container import Container as Container
    from transforms_lib.sources.bases.sidecar import Sidecar as Sidecar
    from transforms_lib.sources.bases.source import Evidence as Evidence
    from transforms_lib.sources.bases.source import Source as Source
    from transforms_lib.sources.bases.table import Table as Table
    from transforms_lib.sources.catalog import Catalog as Catalog
    from transforms_lib.sources.catalog import Category as Category
    from transforms_lib.sources.files.part import Part as Part
else:
    _MODULES = imported_for_typing(__name__)
    __getattr__ = lazy_getattr(__name__, _MODULES)

    # `import *` leaves out what needs an extra that is not installed.
    _NEEDS = {r"loaders\.pytorch\.|evaluator\.|detection\.\w+\.": "torch", r"loaders\.tfdata": "tensorflow"}
    _lacking = [pattern for pattern, extra in _NEEDS.items() if not sys.modules.get(extra) and not find_spec(extra)]
    __all__ = [name for name in _MODULES if not any(re.search(each, f"{_MODULES[name]}.{name}") for each in _lacking)]

    def __dir__() -> list[str]:
        return list(_MODULES)
