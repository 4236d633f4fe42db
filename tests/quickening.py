"""The tests build thousands of tiny pipelines. This spares them work that changes no result but takes half the time."""

import functools
import gc
import inspect
import os
import sys

import pytest

gc.set_threshold(200_000, 50, 100)  # as the command has it
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or torch's idle threads spin on the other tests' cores


@pytest.fixture(scope="session", autouse=True)
def quicker_pipelines():
    from apache_beam.runners.worker import statecache
    from apache_beam.transforms import core, userstate

    inspected, known = core.get_function_args_defaults, {}

    @functools.wraps(inspected)
    def once_for_each_method(function):
        if not inspect.ismethod(function):
            return inspected(function)
        if function.__func__ not in known:
            known[function.__func__] = inspected(function)
        return tuple(map(list, known[function.__func__]))

    read_specs, specs = userstate.get_dofn_specs, {}

    def once_for_each_dofn(dofn):
        key = type(dofn), getattr(dofn.process, "__code__", None)
        if key not in specs:
            specs[key] = read_specs(dofn)
        return specs[key]

    gc.freeze()  # or each collection walks all that torch and TensorFlow have loaded
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "get_function_args_defaults", once_for_each_method)  # asked 6,000 times a conversion
        patch.setattr(statecache, "get_deep_size", sys.getsizeof)  # which lists every module for each side input
        patch.setattr(userstate, "get_dofn_specs", once_for_each_dofn)
        yield
