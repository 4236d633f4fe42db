"""What became of each image, which is enough to work out a run's first figure for any sample of them."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.evaluation.analysis.matches import Matches
from transforms_lib.evaluation.confusions import Confusions, Rankings, ious, mean
from transforms_lib.evaluation.metrics.coco import IOUS
from transforms_lib.evaluation.metrics.ranking import RECALL_POINTS, Ranking, mean_ap
from transforms_lib.json_values import Fields

NAME = "outcomes.npz"
FINDINGS = "findings"  # a member of that file which only the viewer reads
_BY_COLUMN = ("objects", "detections", "confusions")  # whose first row has the images


class Outcomes(NamedTuple):
    rules: str  # in words, of which the first is the metric
    image_ids: list[str]  # of those that were scored
    class_names: list[str]
    # The image and class of the `objects` that count, and each image's `errors`. Then the ranked `detections` and what
    # they `claimed` at each IoU, or else `confusions` and a Verdict's arrays.
    arrays: dict[str, np.ndarray]
    fields: Sequence[Fields] = ()  # of each image, once it has been read

    @classmethod
    def of(cls, matches: Matches, scored: np.ndarray, conf: float) -> "Outcomes":
        truth, found, rules = matches.truth.objects(matches.truth.counted), matches.detections, matches.rules
        kind = "" if rules.are_vocs and found.iou_type == "bbox" else f" for {found.iou_type}"
        place, small = scored.cumsum() - 1, np.min_scalar_type(max(len(scored), len(truth.class_names)))
        arrays = {
            "objects": np.array([place[truth.images], truth.classes], small),
            "detections": np.array([place[found.images], found.classes], small),
            "claimed": matches.claimed_at([rules.least_iou] if rules.are_vocs else IOUS).clip(max=0).astype(np.int8),
            "errors": matches.errors_per_image(conf)[scored],
        }
        ids = [truth.image_ids[image] for image in np.flatnonzero(scored)]
        return cls(rules.metric + kind + f" at IoU {rules.iou:g}" * rules.are_vocs, ids, truth.class_names, arrays)

    @classmethod
    def read(cls, folder: str) -> "Outcomes":
        path = storage.join(folder, NAME)
        try:
            with np.load(io.BytesIO(storage.read(path))) as stored:
                arrays = {name: stored[name] for name in {"objects", "errors", *stored} - {FINDINGS}}
            rules, ids, class_names, *fields = json.loads(arrays.pop("words").tobytes())
            return cls(rules, ids, class_names, arrays, fields[0] if fields else [{"file_name": each} for each in ids])
        except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{path} is missing or damaged, so these scores can't be compared. "
                f"Run `shardwright evaluate` on {storage.join(folder, 'detections.json')} to write it."
            ) from None

    def packed(self, fields: Sequence[Mapping[str, object]], findings: bytes = b"") -> bytes:
        words, content = json.dumps((self.rules, self.image_ids, self.class_names, fields), default=str), io.BytesIO()
        arrays: dict[str, Any] = self.arrays | {FINDINGS: np.frombuffer(findings, np.uint8)}
        np.savez(content, words=np.frombuffer(words.encode(), np.uint8), **arrays)
        return content.getvalue()

    @property
    def objects(self) -> np.ndarray:
        return self.arrays["objects"]

    def of_images(self, chosen: np.ndarray) -> "Outcomes":
        arrays, place = {}, chosen.cumsum() - 1
        for name, array in self.arrays.items():
            if name in _BY_COLUMN:
                arrays[name] = array[:, chosen[array[0]]]
                arrays[name][0] = place[arrays[name][0]]
            else:
                arrays[name] = array[:, chosen[self.arrays["detections"][0]]] if name == "claimed" else array[chosen]
        return self._replace(image_ids=[self.image_ids[at] for at in np.flatnonzero(chosen)], arrays=arrays)

    def resampler(self) -> Callable[[np.ndarray], float]:
        """From a weight for each image to the run's first figure."""
        arrays, classes, metric = self.arrays, len(self.class_names), self.rules.split()[0]
        if metric == "multilabel":
            rankings = Rankings(arrays["scores"], arrays["labelled"])
            return lambda weights: mean(rankings.aps(weights))
        if metric == "semantic":
            return lambda weights: mean(ious(Confusions(*arrays["confusions"]).totals(classes, weights)))
        if metric == "classification":
            return lambda weights: 1 - float(weights @ arrays["errors"] / weights.sum())
        images, ranking = arrays["detections"][0], Ranking(arrays["detections"][1], arrays["claimed"])

        def ap(weights: np.ndarray) -> float:
            objects = np.bincount(self.objects[1], weights[self.objects[0]], classes)
            return mean_ap(ranking.aps(objects, RECALL_POINTS[metric], weights[images]), objects)

        return ap


def bootstrap_draws(count: int, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """For each resample, how often each of `count` things was drawn."""
    random = np.random.default_rng(seed)
    return (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples))


def interval_of(values: Sequence[float]) -> list[float]:
    """The middle 95%."""
    return np.percentile(values, [2.5, 97.5]).tolist()
