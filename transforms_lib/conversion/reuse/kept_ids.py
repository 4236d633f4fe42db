"""Lets images keep the ids that an earlier release gave them, in every dataset that descends from one that it wrote."""

import collections
import posixpath
import re
import zlib
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.reuse.earlier import Earlier, Stored, prefixed, unprefixed
from transforms_lib.dataset.manifest import KEPT_IDS
from transforms_lib.errors import InputError
from transforms_lib.iterables import grouped
from transforms_lib.parallel.parcels import SAMPLES, Packer, Parcel
from transforms_lib.records import Sample
from transforms_lib.selection.filters import path_ends
from transforms_lib.selection.merge import source_of
from transforms_lib.sources.splits import meaning_of

_BUCKETS = 256
_POSITION = re.compile(r"\d+(?:#\d+)?")
_STORED = Packer(Stored)

KeptIds = dict[str, str]  # by the meaning of an image's split, a slash and the id that it would have now
Met = tuple[bool, Parcel]  # of samples, or else of what the earlier dataset has
DigestOf = Callable[[Sample], str]  # as the sample's image would be stored; empty if that is not known


def with_kept_id(sample: Sample, kept: KeptIds) -> Sample:
    own = kept.get(f"{meaning_of(sample.split)}/{sample.id}") if kept else None
    return replace(sample, id=own) if own else sample


def read_kept_ids(earlier: Earlier) -> KeptIds:
    path = storage.join(earlier.folder, KEPT_IDS)
    try:
        stored = msgspec.json.decode(storage.read(path), type=KeptIds)
    except (FileNotFoundError, msgspec.DecodeError):
        raise InputError(f"{path} is missing or damaged, so images would change their ids. Restore it.") from None
    entries = [(*key.split("/", 1), kept) for key, kept in stored.items()]
    return {
        f"{meaning}/{prefixed(name, unprefixed(old, own))}": prefixed(name, unprefixed(old, kept))
        for name, old in earlier.names.items()
        for meaning, own, kept in entries
        if own.startswith(prefixed(old, ""))
    }


def _bucket(former_id: str, earlier: Earlier) -> int:
    """Rows that were numbered may have moved, so they all meet."""
    name = posixpath.basename(former_id)
    has_rows = any(each.format in ("parquet", "tfrecord") for each in earlier.decisions.values())
    return 0 if has_rows and _POSITION.fullmatch(name) else zlib.crc32(name.encode()) % _BUCKETS


def deal_stored(piece: tuple[str, int], earlier: Earlier) -> list[tuple[int, Met]]:
    buckets = grouped((_bucket(stored.member.id, earlier), stored) for stored in earlier.stored(piece))
    return [(bucket, (False, parcel)) for bucket, parcel in _STORED.pack_each(buckets).items()]


def deal_samples(samples: list[Sample], earlier: Earlier) -> list[tuple[int, Met]]:
    buckets = collections.defaultdict(list)
    for each in (each for each in samples if each.former_id):
        bare = Sample(
            each.split, each.id, each.file_name, each.image, each.width, each.height, former_id=each.former_id
        )
        buckets[_bucket(each.former_id, earlier)].append(bare)
    return [(bucket, (True, parcel)) for bucket, parcel in SAMPLES.pack_each(buckets).items()]


def match(met: Iterable[Met], earlier: Earlier, digest_of: DigestOf) -> KeptIds:
    """For one bucket. Where an id is taken, a new image that would have it gets `#2` after it."""
    parcels = list(met)
    stored = list(_STORED.unpack_all(parcel for is_new, parcel in parcels if not is_new))
    samples = collections.defaultdict(list)
    for sample in SAMPLES.unpack_all(parcel for is_new, parcel in parcels if is_new):
        samples[source_of(sample.id, earlier.sources), meaning_of(sample.split)].append(sample)
    kept: KeptIds = {}
    for (source, meaning), own in samples.items():
        if (name := earlier.names.get(source)) is not None:
            theirs = (
                each
                for each in stored
                if each.member.meaning == meaning and each.member.id.startswith(prefixed(name, ""))
            )
            old = {unprefixed(name, each.member.id): each.digest for each in theirs}
            rows = [each for each in own if _is_nameless(each)]
            pairs = [
                *_by_content(rows, old, digest_of),
                *_by_path([each for each in own if not _is_nameless(each)], old, digest_of),
            ]
            ids = {sample.id: prefixed(source, old_id) for sample, old_id in pairs}
            ids = {old_id: f"{old_id}#2" for old_id in ids.values()} | ids
            kept |= {f"{meaning}/{now}": then for now, then in ids.items() if now != then}
    return kept


def unknown_digest(_: Sample) -> str:
    return ""


def find_here(samples: list[Sample], earlier: Earlier) -> KeptIds:
    """In this process, and without opening an image."""
    if not earlier.has_former_ids:
        return read_kept_ids(earlier) if earlier.has_kept_ids else {}
    dealt = [
        *deal_samples(samples, earlier),
        *(each for piece in earlier.pieces for each in deal_stored(piece, earlier)),
    ]
    return match((met for _, met in dealt), earlier, unknown_digest)


def _is_nameless(sample: Sample) -> bool:
    return posixpath.basename(sample.id) != posixpath.basename(sample.former_id)


def _by_path(samples: list[Sample], old: dict[str, str], digest_of: DigestOf) -> Iterator[tuple[Sample, str]]:
    """An id was an end of the path. Of several files that end so, it was the same picture's, or else the oldest's."""
    claimants = collections.defaultdict(list)
    for sample in samples:
        if old_id := next(filter(old.__contains__, path_ends(sample.former_id)), None):
            claimants[old_id].append(sample)
    for old_id, rivals in claimants.items():

        def merit(sample: Sample, old_id: str = old_id) -> tuple[bool, bool, str, str]:
            stamp = sample.image.stamp if sample.image else "~"
            return digest_of(sample) != old[old_id], sample.former_id != old_id, stamp, sample.former_id

        yield min(rivals, key=merit) if len(rivals) > 1 else rivals[0], old_id


def _by_content(rows: list[Sample], old: dict[str, str], digest_of: DigestOf) -> list[tuple[Sample, str]]:
    """An id was a row's position. If a shard's last row is where it was, so are the others."""
    rows_in_order = sorted(rows, key=lambda row: (len(row.former_id), row.former_id))
    shards = grouped((posixpath.dirname(row.former_id), row) for row in rows_in_order)
    pairs, moved = [], []
    for own in shards.values():
        placed = [row for row in own if old.get(row.former_id)]
        is_still = bool(placed) and digest_of(placed[-1]) == old[placed[-1].former_id]
        pairs += [(row, row.former_id) for row in own if is_still and row.former_id in old]
        moved += [row for row in own if not (is_still and row.former_id in old)]
    free = grouped((old[old_id], old_id) for old_id in sorted(old.keys() - {old_id for _, old_id in pairs}))
    free.pop("", None)
    found = [(row, ids.pop(0)) for row in (moved if free else ()) if (ids := free.get(digest_of(row)))]
    return pairs + found or [(row, row.former_id) for row in rows if row.former_id in old]  # as with other codecs
