"""What a person should know before training. A sample can't show that a class is absent, so none is asked to."""

from collections.abc import Iterator

from transforms_lib.reports.inspection.reading import Inspection
from transforms_lib.sources.catalog import some_of
from transforms_lib.sources.splits import is_training

_MOST_NAMED = 12


def cautions(inspection: Inspection) -> list[str]:
    manifest = inspection.manifest
    found = [f"Split {name!r} has no images." for name, split in manifest.splits.items() if not split.written]
    if repeated := manifest.repeated_across_splits:
        found.append(f"Images in more than one split, which flatter any score measured on them: {repeated:,}.")
    return [*found, *_absent_classes(inspection)]


def _absent_classes(inspection: Inspection) -> Iterator[str]:
    labels = {name: set(tally.classes) for name, tally in inspection.tallies.items()}
    whole = {name for name, tally in inspection.tallies.items() if tally.records == len(inspection.datasets[name])}
    training = list(filter(is_training, labels))
    trained = set().union(*(labels[name] for name in training))
    if training and whole.issuperset(training) and (untrained := set().union(*labels.values()) - trained):
        yield f"Classes in another split but not in {' or '.join(training)}: {_named(inspection, untrained)}."
    for name in labels:
        # A split with no labels at all is one to predict on.
        if name in whole and name not in training and labels[name] and (lacked := trained - labels[name]):
            yield f"Classes that {name} lacks, so that no score on it measures them: {_named(inspection, lacked)}."


def _named(inspection: Inspection, labels: set[int]) -> str:
    return some_of((repr(item.name) for item in inspection.manifest.classes if item.label in labels), _MOST_NAMED)
