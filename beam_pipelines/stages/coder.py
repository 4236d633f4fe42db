"""How a Sample crosses a shuffle. Importing this module registers the coder."""

import apache_beam as beam
import msgspec

from transforms_lib.records import Sample, checked

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder(Sample).decode


class SampleCoder(beam.coders.Coder):
    def encode(self, value: Sample) -> bytes:
        return pack(checked(value))

    def decode(self, encoded: bytes) -> Sample:
        return unpack(encoded)

    def to_type_hint(self) -> type:
        return Sample


beam.coders.registry.register_coder(Sample, SampleCoder)
