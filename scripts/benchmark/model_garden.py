"""Runs the Model Garden's `create_coco_tf_record`, sparing it the import of every model in `official.vision`."""

import importlib.util
import runpy
import sys

if __name__ == "__main__":
    spec = importlib.util.find_spec("official.vision")
    assert spec is not None
    sys.modules["official.vision"] = importlib.util.module_from_spec(spec)
    runpy.run_module("official.vision.data.create_coco_tf_record", run_name="__main__", alter_sys=True)
