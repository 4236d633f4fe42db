"""A pipeline whose steps all run in this process."""

import uuid
import weakref

import apache_beam as beam


class InProcessPipeline(beam.Pipeline):
    """A local run. Shuffles spread none of its work, so transforms leave out those that have no other purpose."""


class ByReference:
    """For a step of a local run. Beam pickles every step, and this one comes back as the very same object."""

    def __reduce__(self) -> tuple[object, ...]:
        _pickled[key := uuid.uuid4().hex] = self
        return _unpickled, (key,)


_pickled: weakref.WeakValueDictionary[str, ByReference] = weakref.WeakValueDictionary()


def _unpickled(key: str) -> ByReference:
    return _pickled[key]
