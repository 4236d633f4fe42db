"""How a Sample crosses a shuffle. Importing this module registers the coder."""

import pickle

import apache_beam as beam

from transforms_lib import arrays
from transforms_lib.parallel.parcels import has_fields
from transforms_lib.records import Sample, checked
from transforms_lib.storage.base import File


class SampleCoder(beam.coders.Coder):
    def encode(self, value: Sample) -> bytes:
        sample = checked(value)
        is_plain = all(isinstance(each, File | None) for each in (sample.image, sample.class_mask))
        return arrays.pack(sample) if is_plain and not has_fields([sample]) else pickle.dumps(sample)

    def decode(self, encoded: bytes) -> Sample:
        return pickle.loads(encoded) if encoded.startswith(pickle.PROTO) else arrays.unpack(encoded, Sample)

    def to_type_hint(self) -> type:
        return Sample


beam.coders.registry.register_coder(Sample, SampleCoder)
