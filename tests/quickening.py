"""The tests build thousands of tiny pipelines and start hundreds of processes. This spares them work with no result.

Every step is still pickled, every element encoded, and every type checked.
"""

import bz2
import functools
import gc
import inspect
import os
import sys
import threading
import types

import pytest

CHILDREN = os.path.join(os.path.dirname(__file__), "children")

gc.set_threshold(200_000, 50, 100)  # as the command has it
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or torch's idle threads spin on the other tests' cores
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # and so do numpy's, in each new process
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [CHILDREN, os.environ.get("PYTHONPATH")]))


def remembered(function, key_of):
    """With one call for each key. There is no remembering where the key is None."""
    known = {}

    @functools.wraps(function)
    def once(argument):
        if (key := key_of(argument)) is None:
            return function(argument)
        if key not in known:
            known[key] = function(argument)
        return known[key]

    return once


def declaration_of(function):
    """What the signature of a method, or of a module's own function, depends on."""
    own = function.__func__ if inspect.ismethod(function) else function
    is_lasting = inspect.isfunction(own) and "<" not in own.__qualname__ and not own.__closure__
    return (own, own is function) if is_lasting else None


def spare_inspection(patch):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.transforms import core, userstate
    from apache_beam.typehints.decorators import IOTypeHints

    arguments = remembered(core.get_function_args_defaults, declaration_of)  # asked 6,000 times a conversion
    patch.setattr(core, "get_function_args_defaults", lambda function: tuple(map(list, arguments(function))))
    patch.setattr(IOTypeHints, "from_callable", staticmethod(remembered(IOTypeHints.from_callable, declaration_of)))
    patch.setattr(IOTypeHints, "_make_origin", staticmethod(lambda *_, **__: []))  # a traceback for each hint
    source_check = remembered(core._check_fn_use_yield_and_return, lambda own: getattr(own, "__code__", None))
    patch.setattr(core, "_check_fn_use_yield_and_return", source_check)
    specs = remembered(userstate.get_dofn_specs, lambda dofn: (type(dofn), getattr(dofn.process, "__code__", None)))
    patch.setattr(userstate, "get_dofn_specs", specs)
    patch.setattr(PipelineOptions, "_visible_option_list", lambda self: sorted(vars(self._visible_options)))


def spare_compression(patch):
    from apache_beam.internal import cloudpickle_pickler

    def decompress(data):
        return bz2.decompress(data) if data.startswith(b"BZh") else data  # as from another process

    plain = types.SimpleNamespace(compress=lambda data, compresslevel: data, decompress=decompress)
    patch.setattr(cloudpickle_pickler, "bz2", plain)


def spare_measuring(patch):
    from apache_beam.runners.worker import statecache, statesampler

    def start(sampler):
        sampler.tracked_thread, sampler.started = threading.current_thread(), True
        statesampler.set_current_tracker(sampler)

    def stop(sampler):
        sampler.finished = True
        statesampler.set_current_tracker(None)

    patch.setattr(statesampler.StateSampler, "start", start)  # without a thread that times each stage
    patch.setattr(statesampler.StateSampler, "stop", stop)
    patch.setattr(statecache, "get_deep_size", sys.getsizeof)  # which lists every module for each side input


@pytest.fixture(scope="session", autouse=True)
def quicker_pipelines():
    with pytest.MonkeyPatch.context() as patch:
        spare_inspection(patch)
        spare_compression(patch)
        spare_measuring(patch)
        gc.freeze()  # or each collection walks all that torch and TensorFlow have loaded
        yield
