import pytest

from transforms_lib.dataset.formats import example

KINDS = {"a/large": "bytes_list", "b": "int64_list", "c": "bytes_list"}


@pytest.mark.parametrize("limit", [1 << 7, 1 << 14, 1 << 21])
def test_tensorflow_reads_an_example_wherever_a_length_gains_a_byte(limit):
    from tensorflow.core.example import example_pb2

    for size in (0, *range(limit - 70, limit + 2)):
        features = {"a/large": [b"\xff" * size], "b": [-1, 300], "c": [b"", b"text"]}
        expected = example_pb2.Example(
            features={"feature": {key: {KINDS[key]: {"value": values}} for key, values in features.items()}}
        )
        ours = b"".join(example.serialize(features, KINDS))
        assert example_pb2.Example.FromString(ours) == expected
        assert len(ours) == expected.ByteSize()
