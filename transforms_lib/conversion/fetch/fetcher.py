"""Give samples their images, from the packs of earlier runs or else from the web.

Samples are dealt into shares by the first bits of a hash of their URL. A share's worker needs only its own packs.
"""

import dataclasses
import math
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.fetch import packs, responses
from transforms_lib.conversion.fetch.packs import Entry, Pack, PackWriter
from transforms_lib.conversion.fetch.responses import Failure
from transforms_lib.conversion.job import Job
from transforms_lib.dataset.manifest import has_manifest
from transforms_lib.iterables import grouped
from transforms_lib.parallel.parcels import SAMPLES, Parcel, has_fields, pack_samples
from transforms_lib.records import Note, Sample
from transforms_lib.selection.filters import turn_of
from transforms_lib.selection.removed import is_named, taken_down
from transforms_lib.storage.base import File
from transforms_lib.storage.output_folder import copy_file

URLS_A_SHARE = 32_768  # at most, as a rule. Each share ends by waiting for its slowest hosts
_FEWEST_URLS = 64  # that are worth a worker of their own
_LONGEST_UNSAVED = 30  # seconds of downloads, which a kill would lose
_MOST_SMALL_PACKS = 32  # in a share, past which they are joined
_PASSWORD = re.compile(r"(?<=//)[^/?#]*@")
UNFETCHED = File("", 100_000, "unfetched", 0)  # stands for a usual photograph, in a dry run

Known = dict[bytes, tuple[Pack, Entry]]  # by key


class Share(NamedTuple):
    prefix: str | None  # None for samples that need no download
    parcels: list[Parcel]
    packs: dict[str, int]  # the sizes of those that it uses, by name


class Start(NamedTuple):
    """What every share must know."""

    bits: int
    packs: list[File]  # those of the reused dataset, and then the output's
    retries_failures: bool


def is_pending(sample: Sample) -> bool:
    return bool(sample.url) and sample.image is None and not sample.dropped


def deal(samples: list[Sample], start: Start) -> Iterator[tuple[int, Parcel]]:
    """Those that need no download stay together, under a negative number."""
    aside = -1 - zlib.crc32(samples[0].id.encode()) if samples else -1
    numbers = (int.from_bytes(_key(each)[:4]) >> (32 - start.bits) if is_pending(each) else aside for each in samples)
    shares = grouped(zip(numbers, samples, strict=True))
    yield from SAMPLES.pack_each(shares, verbatim=has_fields(samples)).items()


@dataclasses.dataclass(frozen=True)
class Fetcher:
    job: Job

    def unless_removed(self, sample: Sample) -> Sample:
        is_removed = is_pending(sample) and is_named(sample, self.job.removed, self.job.settings)
        return taken_down(sample) if is_removed else sample

    def start(self, pending: int, workers: int) -> Start:
        job, shares = self.job, max(1, pending / URLS_A_SHARE, min(pending / _FEWEST_URLS, workers))
        reused = job.reused.removesuffix(f"/{job.old.staging}") if job.reused and job.old else job.output
        datasets = dict.fromkeys((reused, job.output))
        stored = [file for dataset in datasets for file in packs.list_packs(dataset)]
        return Start(math.ceil(math.log2(shares)), stored, not self._is_planned())

    def _is_planned(self) -> bool:
        """Whether this run resumes or repeats one that had begun to write, and so must arrive at the same plan."""
        job = self.job
        if job.settings.overwrite or not (claim := job.folder.find_claim()):
            return False
        return claim.state != "ended" or has_manifest(job.output)

    def recall(self, dealt: tuple[int, list[Parcel]], start: Start) -> Share:
        """With all that earlier runs have learnt of its URLs, which the output then has too."""
        number, parcels = dealt
        if number < 0:
            return Share(None, parcels, {})
        prefix, samples = f"{number:0{start.bits}b}" if start.bits else "", list(SAMPLES.unpack_all(parcels))
        stored = storage.in_threads(packs.read_index, [file for file in start.packs if packs.may_hold(file, prefix)])
        if not stored:
            return Share(prefix, parcels, {})
        links, known = _by_key(samples), _known(stored)
        wanted = {key: known[key] for key in links if key in known and not self._is_due(known[key][1], start)}
        if self.job.settings.dry_run:
            return _settled(Share(prefix, [], {}), samples, wanted)
        writer = PackWriter(self.job.output, prefix)
        kept = self._keep(stored, wanted, links, writer)
        _take_under_other_checksums({key: own for key, own in links.items() if key not in known}, known, writer)
        writer.flush()
        return _with_packs(Share(prefix, [], {}), samples, [*kept, *writer.written])

    def _is_due(self, entry: Entry, start: Start) -> bool:
        settings, failure = self.job.settings, entry.failure
        if not failure or failure == packs.REMOVED:
            return False
        is_allowed_now = failure.reason == "private_address" and settings.allow_private
        return is_allowed_now or (start.retries_failures and (failure.may_pass or settings.rewrite))

    def _keep(
        self, stored: list[Pack], wanted: Known, links: dict[bytes, list[Sample]], writer: PackWriter
    ) -> list[Pack]:
        """The packs that serve as they are. What is wanted of the others goes to `writer`."""
        kept, small = [], sum(pack.file.size < packs.PACK_BYTES / 4 for pack in stored)
        for pack in stored:
            own = [entry for entry in pack.entries if entry.key in wanted and wanted[entry.key][1] is entry]
            named = [replace(entry, ids=_ids(links[entry.key])) for entry in own]
            is_joined = small > _MOST_SMALL_PACKS and pack.file.size < packs.PACK_BYTES / 4
            if named and named == pack.entries and not is_joined:
                path = storage.join(self.job.output, packs.DOWNLOADS, pack.name)
                if path != pack.file.path:
                    copy_file(pack.file.path, path)
                kept.append(Pack(File(path, pack.file.size, ""), named))
            else:
                for entry, content in packs.contents_of(pack, named):
                    writer.add(entry, content)
        return kept

    def download(self, advance: Callable[[int], None], last_turns: dict[str, int], share: Share) -> Share:
        """`last_turns` is as for `--limit`. The samples beyond it wait for a later call."""
        samples = list(SAMPLES.unpack_all(share.parcels))
        due = [
            each for each in samples if is_pending(each) and turn_of(each.id) <= last_turns.get(each.split, math.inf)
        ]
        if not due or share.prefix is None:
            return share
        if self.job.settings.dry_run:
            for sample in due:
                sample.image = UNFETCHED
            return share._replace(parcels=list(pack_samples(samples)))
        links, writer = _by_key(samples), PackWriter(self.job.output, share.prefix)
        self._download([(key, links[key]) for key in sorted(_by_key(due))], writer, advance)
        return _with_packs(share, samples, writer.written)

    def _download(
        self, links: list[tuple[bytes, list[Sample]]], writer: PackWriter, advance: Callable[[int], None]
    ) -> None:
        from transforms_lib.conversion.fetch import client  # aiohttp is slow to load

        done, started = 0, time.monotonic()
        saved = told = started
        for ended in client.download([samples[0].url for _, samples in links], self.job.settings):
            if ended:
                (key, samples), outcome = links[ended[0]], ended[1]
                self._store(key, samples, outcome, writer)
                done += len(samples)
            if (now := time.monotonic()) - told > 0.25:
                advance(done)
                done, told = 0, now
            if now - saved > min(max(1, (now - started) / 4), _LONGEST_UNSAVED):
                writer.flush()
                saved = now
        writer.flush()
        advance(done)

    def _store(self, key: bytes, samples: list[Sample], outcome: bytes | Failure, writer: PackWriter) -> None:
        if isinstance(outcome, Failure):
            writer.add(Entry(key, _ids(samples), outcome))
        elif fault := responses.fault_in(outcome, samples[0].checksum):
            writer.add(Entry(key, _ids(samples), fault))
        elif packs.shows_removed(outcome, self.job.removed, self.job.settings):
            writer.add(Entry(key, _ids(samples), packs.REMOVED))
        else:
            writer.add(Entry(key, _ids(samples)), outcome)


def _take_under_other_checksums(links: dict[bytes, list[Sample]], known: Known, writer: PackWriter) -> None:
    """A row that has gained or lost a checksum may still name the image that is stored."""
    by_url = {key[: packs.URL_KEY_BYTES]: own for key, own in known.items() if not own[1].failure}
    for key, samples in links.items():
        if found := by_url.get(key[: packs.URL_KEY_BYTES]):
            pack, entry = found
            content = storage.content(pack.image(entry))
            if not responses.fault_in(content, samples[0].checksum):
                writer.add(replace(entry, key=key, ids=_ids(samples)), content)


def _key(sample: Sample) -> bytes:
    return packs.key_of(sample.url, sample.checksum)


def _ids(samples: list[Sample]) -> list[tuple[str, str]]:
    return sorted({(sample.split, sample.id) for sample in samples})


def _by_key(samples: Iterable[Sample]) -> dict[bytes, list[Sample]]:
    return grouped((_key(sample), sample) for sample in filter(is_pending, samples))


def _known(stored: list[Pack]) -> Known:
    """A takedown outranks an image, and an image a failure. Of equals, the later pack's stands."""
    found = [(pack, entry) for pack in stored for entry in pack.entries]
    found.sort(key=lambda each: (each[1].failure == packs.REMOVED, not each[1].failure))
    return {entry.key: (pack, entry) for pack, entry in found}


def _with_packs(share: Share, samples: list[Sample], new: list[Pack]) -> Share:
    sizes = share.packs | {pack.name: pack.file.size for pack in new}
    return _settled(share._replace(packs=sizes), samples, _known(new))


def _settled(share: Share, samples: list[Sample], known: Known) -> Share:
    settled = (
        _with_entry(each, *found) if is_pending(each) and (found := known.get(_key(each))) else each for each in samples
    )
    return share._replace(parcels=list(pack_samples(settled)))


def _with_entry(sample: Sample, pack: Pack, entry: Entry) -> Sample:
    if not (failure := entry.failure):
        return replace(sample, image=pack.image(entry))
    if failure == packs.REMOVED:
        return taken_down(sample)
    detail = f"{_PASSWORD.sub('', sample.url, 1):.2000} {failure.detail}"
    note = Note("dropped_image", failure.reason, detail, status=failure.status, may_pass=failure.may_pass)
    return replace(sample, notes=[*sample.notes, note])
