"""Deals a file's images and annotations into buckets by image id, since one image's may lie anywhere in it.

Samples are made only once a bucket is whole, so that their cost does not depend on the file's order.
"""

import collections
import itertools
import operator
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from transforms_lib.records import Sample
from transforms_lib.sources.bases.source import Row
from transforms_lib.sources.files.part import Part
from transforms_lib.sources.formats.coco.document import Annotation, Document
from transforms_lib.sources.parsers.values import to_id


class Dealt(Annotation, array_like=True, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()  # empty where it was skipped


_BUCKET = msgspec.json.Decoder(Document[Dealt])  # not MessagePack, which holds neither raw JSON nor every integer


def deal(part: Part, document: Document[Any], count: int) -> Iterator[Row]:
    buckets = collections.defaultdict[int, Document[Any]](lambda: Document([], [], document.categories))

    def bucket(image_id: Any) -> Any:
        return buckets[zlib.crc32(to_id(image_id).encode()) % count]

    for image in document.images:
        bucket(image.id).images.append(image)
    for image_id, annotations in itertools.groupby(document.annotations or (), operator.attrgetter("image_id")):
        bucket(image_id).annotations += map(msgspec.structs.astuple, annotations)
    for number, own in buckets.items():
        yield Row(part, 0, Sample(part.split, f"{part.split} {number}", "", None), entries=msgspec.json.encode(own))


def gather(rows: Iterable[Row]) -> Iterator[list[tuple[Part, Document[Dealt]]]]:
    """For each bucket, what each file has in it."""
    ordered = sorted(rows, key=lambda row: (row.sample.id, row.part.name, row.part.start))
    for _, bucket in itertools.groupby(ordered, lambda row: row.sample.id):
        yield [_of_one_file(list(own)) for _, own in itertools.groupby(bucket, lambda row: row.part.name)]


def _of_one_file(rows: list[Row]) -> tuple[Part, Document[Dealt]]:
    pieces = [_BUCKET.decode(row.entries) for row in rows]
    images = [image for piece in pieces for image in piece.images]
    annotations = list(itertools.chain.from_iterable(piece.annotations or () for piece in pieces))
    return rows[0].part, Document(images, annotations, pieces[0].categories)
