"""Scoring detections, as plain functions. The settings give a `plan`, and three steps follow it.

1. `ground_truth` comes from a source, or from `stored_truth`.
2. Detections come from a `results_file` or from `model_outputs`, and `setup_check` tries other ways to read them.
3. `scores` are those of one of the `tasks`, with the arithmetic in `metrics` and the advice in `analysis`.
"""
