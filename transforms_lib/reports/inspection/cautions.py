"""What a person should know before training. A sample can't show that a class is absent, so none is asked to."""

from collections.abc import Iterator

from transforms_lib.reports.inspection.reading import Inspection
from transforms_lib.sources.splits import is_training


def cautions(inspection: Inspection) -> list[str]:
    manifest = inspection.manifest
    found = [f"Split {name!r} has no images." for name, split in manifest.splits.items() if not split.written]
    if repeated := manifest.repeated_across_splits:
        found.append(f"Images in more than one split, which flatter any score measured on them: {repeated:,}.")
    return [*found, *_untrained_classes(inspection)]


def _untrained_classes(inspection: Inspection) -> Iterator[str]:
    tallies = inspection.tallies
    training = list(filter(is_training, tallies))
    if not training or any(tallies[name].records < len(inspection.datasets[name]) for name in training):
        return
    labels = {label for tally in tallies.values() for label in tally.classes}
    labels.difference_update(*(tallies[name].classes for name in training))
    if names := [item.name for item in inspection.manifest.classes if item.label in labels]:
        yield f"Classes in another split but not in {' or '.join(training)}: {len(names):,}, such as {names[0]!r}."
