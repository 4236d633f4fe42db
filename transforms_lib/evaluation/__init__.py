"""`evaluate` as plain functions. `settings` give a `plan`, and three steps follow it.

1. `ground_truth`: from a source or from stored records, with the mapping of `classes`.
2. `detections`: from a `results_file`, or from the files of `outputs` by way of `decoding`.
3. `scores`: by the `metrics`, with a `setup_check`.
"""
