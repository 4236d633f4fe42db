"""How a Sample crosses a shuffle. Importing this module registers the coder."""

import apache_beam as beam

from transforms_lib import arrays
from transforms_lib.records import Sample, checked


class SampleCoder(beam.coders.Coder):
    def encode(self, value: Sample) -> bytes:
        return arrays.pack(checked(value))

    def decode(self, encoded: bytes) -> Sample:
        return arrays.unpack(encoded, Sample)

    def to_type_hint(self) -> type:
        return Sample


beam.coders.registry.register_coder(Sample, SampleCoder)
