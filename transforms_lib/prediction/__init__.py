"""Running a detector on a dataset, as plain functions.

1. One of the `models` says what it can of itself, and the `plan` completes the settings from that.
2. A `detector` takes the dataset's `images` through it, and keeps `checkpoints`, so that a run can resume.
3. `postprocess` brings the detections to the source's pixels, for `results` or for an evaluation.
"""
