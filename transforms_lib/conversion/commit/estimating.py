"""How large a dataset will be, for a dry run: a few of its records are made, in memory, and stand for the rest."""

import contextlib

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.plan.plan import Plan
from transforms_lib.conversion.plan.sizes import Probe, stored_bytes
from transforms_lib.conversion.write.chunks import Encoder, render_chunk
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.errors import StorageError
from transforms_lib.images.decoding import read_contents
from transforms_lib.records import Sample

_BYTES_A_DROP = 150  # in the ledger
_BYTES_OF_METADATA = 8000  # for each format


def estimate_bytes(job: Job, plan: Plan, probe: Probe) -> int:
    """Of all formats together. Where no image is there, each counts as a usual photograph of its stated size."""
    formats, stored_a_guessed = len(plan.formats), float(len(plan.formats))
    with contextlib.suppress(StorageError):  # then the guess stands
        if chosen := probe.weighted(job.settings):
            stored = _stored_bytes(job, plan, [sample for sample, _ in chosen])
            guessed = sum(weight * stored_bytes(sample, job.settings) for sample, weight in chosen)
            stored_a_guessed = sum(weight * size for (_, weight), size in zip(chosen, stored, strict=True)) / guessed
    records = stored_a_guessed * probe.guessed_bytes or formats * probe.absent_bytes(job.settings)
    dropped = sum(split.read for split in plan.identity.splits.values()) - probe.count
    vocabulary = len(plan.vocabulary.to_json()) if plan.vocabulary else 0
    return round(records + _BYTES_A_DROP * dropped + _BYTES_OF_METADATA * formats + vocabulary)


def _stored_bytes(job: Job, plan: Plan, samples: list[Sample]) -> list[float]:
    """What each adds to the shards, with an even share of their indexes and footers."""
    renderer, encoder = Renderer(job.settings, plan.contents), Encoder.of(job.settings, plan.contents, "", frozenset())
    written: list[int] = []
    writers = {name: format.writer(lambda data: written.append(len(data))) for name, format in encoder.formats.items()}
    sizes = []
    for sample, content in zip(samples, read_contents([sample.image for sample in samples]), strict=True):
        records = render_chunk(renderer, None, [plan.numbered(sample)], [content]).records
        for name, batch in encoder.encode_packed(records).items():
            writers[name].add(batch)
        sizes.append(len(records) * len(writers))
    indexes = sum(len(writer.close()) for writer in writers.values())
    return [size + (sum(written) + indexes - sum(sizes)) / len(sizes) for size in sizes]
