"""Try a sample before it is planned, for a selection that must know whether it would be written."""

import dataclasses

from transforms_lib.conversion.job import Job
from transforms_lib.conversion.step import Step
from transforms_lib.conversion.write.chunks import Chunk, render_chunk
from transforms_lib.conversion.write.record import Renderer
from transforms_lib.dataset.manifest import Contents
from transforms_lib.errors import InputError
from transforms_lib.images.decoding import read_contents
from transforms_lib.records import Sample


@dataclasses.dataclass(frozen=True)
class Trials:
    job: Job

    def is_usable(self, sample: Sample, earlier: bool | None) -> bool:
        """For a sample whose image is known to open. `earlier` is what the earlier dataset found."""
        job = self.job
        if not (job.step or job.settings.drop_empty or sample.class_mask):
            return True
        if earlier is not None and job.earlier and job.earlier.step == (job.step.info if job.step else None):
            return earlier
        try:
            return self._render(sample, job.step).counts.written > 0
        except InputError:  # a step that needs the numbers of the plan, or one whose fault writing will report
            return True

    def digest_of(self, sample: Sample) -> str:
        """Of its image as stored, or empty."""
        return "".join(self._render(sample, None).ids.digest)

    def _render(self, sample: Sample, step: Step | None) -> Chunk:
        renderer = Renderer(self.job.settings, Contents(class_masks=True), step)
        return render_chunk(renderer, None, [sample], read_contents([sample.image]))
