"""The PTransforms, each thin over plain functions of `transforms_lib`."""
