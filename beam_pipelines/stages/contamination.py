"""Leaves out the training images that are copies of another source's."""

import dataclasses

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection

from beam_pipelines.stages.base import Stage
from beam_pipelines.stages.batches import Batches, SourceBatches, gather, map_batches, map_samples
from beam_pipelines.stages.duplicates import FindCopies
from beam_pipelines.stages.models import RunOnBatches
from beam_pipelines.stages.reading import ReadBatches
from transforms_lib.conversion.job import Job, unpacked_in
from transforms_lib.conversion.models.base import BatchModel
from transforms_lib.records import EMBEDDING
from transforms_lib.selection import contamination
from transforms_lib.settings.conversion import Settings
from transforms_lib.sources.catalog import Catalog
from transforms_lib.storage import join


@dataclasses.dataclass(eq=False)
class Decontaminate(Stage):
    """From batches and catalogs to the same, and the hashes to save.

    This is a search of its own, since the copies of a reference need not be copies of each other.
    """

    job: Job
    embedding: BatchModel | None

    def expand(self, source: SourceBatches) -> tuple[Batches, PCollection[Catalog], PCollection[bytes]]:
        (batches, catalogs), job, path = source, self.job, str(self.job.settings.decontaminate)
        scratch = None if job.settings.dry_run else join(unpacked_in(job.output), "reference")
        fields = (EMBEDDING,) if job.settings.dedupe == "embedding" and not self.embedding else ()
        reading = Settings(keep_unannotated=True, masks=False, fields=fields)
        read, _ = batches.pipeline | "Read" >> ReadBatches(path, reading, scratch=scratch, is_truth=True)
        references = read | "References" >> map_batches(contamination.as_references, fields)
        if self.embedding and job.settings.dedupe == "embedding":
            references, catalogs = (references, catalogs) | "Embed" >> RunOnBatches(job, self.embedding, "reference ")
        training = batches | "Training" >> map_batches(contamination.in_training)
        found = (references, training) | beam.Flatten() | FindCopies(job.reference_hasher)
        listed = AsIter(references | "Listed" >> gather(contamination.ids_in))
        compared = AsIter(found.hashed | "Compared" >> beam.FlatMap(contamination.compared_in))
        catalogs |= "NoteUnread" >> beam.Map(contamination.with_unread, listed, compared, path)
        originals = AsSingleton(found.links | "Originals" >> beam.Map(contamination.find_originals))
        return batches | "Drop" >> map_samples(contamination.without_copies, originals), catalogs, found.hashed
