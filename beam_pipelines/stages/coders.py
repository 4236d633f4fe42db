"""Samples cross Beam's shuffles as MessagePack, which is several times quicker than pickle."""

import apache_beam as beam
import msgspec

from transforms_lib.records import Sample

_DECODER = msgspec.msgpack.Decoder(Sample)


class SampleCoder(beam.coders.Coder):
    def encode(self, value: Sample) -> bytes:
        return msgspec.msgpack.encode(value)

    def decode(self, encoded: bytes) -> Sample:
        return _DECODER.decode(encoded)

    def to_type_hint(self) -> type:
        return Sample


beam.coders.registry.register_coder(Sample, SampleCoder)
