"""The table of shard formats."""

from transforms_lib.shards.format import Format
from transforms_lib.shards.tfrecord import TFRecord
from transforms_lib.shards.webdataset import WebDataset

FORMATS: dict[str, Format] = {format.name: format for format in (WebDataset(), TFRecord())}  # quickest to read first
