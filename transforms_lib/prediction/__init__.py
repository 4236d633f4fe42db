"""Running a detector on a dataset, as plain functions. This module imports nothing, so that `--help` is quick.

1. One of the `models` says what it can of itself, and the `plan` completes the settings from that.
2. A `detector` takes the dataset's `images` through it, and keeps the result in `pieces`, so that a run can resume.
3. `evaluation` scores the pieces, or `finishing` joins them into detections.json.
"""
