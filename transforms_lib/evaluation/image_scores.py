"""From the truth and the predictions of whole images, or of their pixels, to figures and advice."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from transforms_lib.detection.detections import Detections
from transforms_lib.errors import InputError, some_of
from transforms_lib.evaluation.analysis.findings import ImageFindings
from transforms_lib.evaluation.analysis.matches import Ranked, thresholds
from transforms_lib.evaluation.analysis.outcomes import NAME, Outcomes
from transforms_lib.evaluation.analysis.slices import described, score_slices, slices_of
from transforms_lib.evaluation.class_masks import Counted
from transforms_lib.evaluation.confusions import NONE, Confusions, Verdict, mean, shares
from transforms_lib.evaluation.ground_truth import GroundTruth
from transforms_lib.evaluation.plan import EvaluationPlan, records_serve
from transforms_lib.evaluation.scores import distinct_names
from transforms_lib.evaluation.setup_check import Candidate, is_clearly_better
from transforms_lib.evaluation.tasks.classification import Classification
from transforms_lib.evaluation.tasks.semantic import Semantic
from transforms_lib.images.resizing import VOID, WIDE_VOID
from transforms_lib.json_values import Json
from transforms_lib.prediction.classes import pixel_classes, pixel_labels, read_channel_names
from transforms_lib.sources.formats import cityscapes

_PAIRS_LISTED = 100
_CHANCE = 0.8  # over the root of the number of classes, which an order can reach by luck


@dataclasses.dataclass(frozen=True)
class ImageEvaluation:
    plan: EvaluationPlan
    truth: GroundTruth
    names: list[str]  # of the classes, all distinct
    scored: np.ndarray  # for each image, whether it counts
    verdict: Verdict
    judge: Callable[[np.ndarray], Verdict]  # a choice of images
    warnings: list[str]
    device: str
    masks: Callable[[int], tuple[np.ndarray, np.ndarray] | None] = lambda image: None  # the true and predicted classes

    @functools.cached_property
    def outcomes(self) -> Outcomes:
        verdict, ids = self.verdict, self.truth.table.image_ids
        cells = verdict.confusions._replace(images=(self.scored.cumsum() - 1)[verdict.confusions.images])
        arrays = {
            "objects": np.unique(cells.where(cells.actual != NONE)[:2], axis=1),
            "errors": self.errors[self.scored],
            "confusions": np.array(cells),
            **{name: array[self.scored] for name, array in verdict.arrays.items()},
        }
        return Outcomes(verdict.metric, [ids[at] for at in np.flatnonzero(self.scored)], self.names, arrays)

    @functools.cached_property
    def slices(self) -> Json:
        if not (slices := slices_of(self.truth.images, self.scored, self.plan.settings.by)):
            return {}
        return score_slices(slices, self.scored, self.outcomes, lambda images: self._figures(self.judge(images)))

    def _figures(self, verdict: Verdict) -> Json:
        per_class = {self.names[at]: value for at, value in enumerate(verdict.per_class.tolist()) if value >= 0}
        return {**verdict.figures, "per_class": per_class}

    @property
    def errors(self) -> np.ndarray:
        """Of each image."""
        wrong = self.verdict.confusions.where(self.verdict.confusions.wrong)
        return np.bincount(wrong.images, wrong.counts, len(self.scored)).astype(int)

    def metrics(self) -> Json:
        """The content of metrics.json."""
        verdict, names = self.verdict, [*self.names, None]
        pairs = verdict.confusions.where(verdict.confusions.wrong).pairs()[:, :_PAIRS_LISTED].T.tolist()
        return {
            "metric": verdict.metric,
            "images": int(self.scored.sum()),
            "images_left_out": int((~self.scored).sum()),
            **self._figures(verdict),
            **verdict.more,
            **self.slices,
            "confusions": [
                {"label": names[one], "predicted": names[other], "count": count} for one, other, count in pairs
            ],
            "notes": list(self.plan.notes),
            "warnings": self.warnings,
            "device": self.device,
        }

    @functools.cached_property
    def findings(self) -> ImageFindings:
        metric, _, _, cells, scores, suspected, *_ = self.verdict
        ids, suspects = self.truth.table.image_ids, ImageFindings.suspects_at(suspected, cells, scores)
        return ImageFindings(self.truth.split, ids, self.names, self.scored, suspects, None, metric, cells, scores)

    def files(self) -> dict[str, bytes]:
        """What goes beside metrics.json, by name. The tables have the columns that they have for boxes."""
        packed = self.outcomes.packed(described(self.truth.images, self.scored), self.findings.packed())
        return self.findings.files() | {NAME: packed}


def score_classes(plan: EvaluationPlan, truth: GroundTruth, raw: Candidate, is_multi_label: bool) -> ImageEvaluation:
    names, warnings = distinct_names(truth.classes.names, truth.classes.category_ids), [*raw.warnings, *truth.warnings]
    scored = raw.scored & (is_multi_label | np.isin(np.arange(len(raw.scored)), truth.table.images))
    if classless := [truth.images[image].id for image in np.flatnonzero(raw.scored & ~scored)]:
        warnings.append(f"Left out {len(classless):,} images that have no class: {some_of(classless)}.")
    if not scored.any():
        raise InputError(f"{plan.outputs} covers none of the truth's images. Check --truth and --split.")
    table, given = truth.table.objects(scored[truth.table.images]), raw.found[scored[raw.found.images]]
    found = dataclasses.replace(given, classes=raw.postprocess.class_of_channel[given.classes]).rounded()
    if is_multi_label:
        found = found[found.classes != NONE]
        found = found[np.argsort(-found.scores, kind="stable")]
        hits = np.isin(found.images * len(names) + found.classes, table.images * len(names) + table.classes)
        ranked = Ranked(names, table.objects_per_class(), found.classes, found.scores, hits)
        points, unreached = thresholds(ranked, plan.settings.at_precision)
        warnings += unreached
    elif plan.settings.at_precision is not None:
        raise InputError("--at-precision finds a threshold, and images of one class have none. Leave it out.")

    def judge(images: np.ndarray) -> Verdict:
        own = table.objects(images[table.images]), found[images[found.images]]
        if not is_multi_label:
            return Classification().judge_one_label(*own)
        return Classification().judge_several_labels(*own, images, points["best_f1"]["conf"])._replace(more=points)

    advice = _check_order(
        _best_guesses(table.images, table.classes, given), raw.postprocess.class_of_channel, names, raw.class_remedy
    )
    return ImageEvaluation(plan, truth, names, scored, judge(scored), judge, [*advice, *warnings], raw.device)


def _best_guesses(images: np.ndarray, classes: np.ndarray, found: Detections) -> Confusions:
    """Each label, with the channel that scores best in its image."""
    best, found = np.full(images.max(initial=0) + 1, NONE), found[found.images <= images.max(initial=0)]
    order = np.argsort(found.scores, kind="stable")
    best[found.images[order]] = found.classes[order]
    return Confusions(images, classes, best[images], np.ones_like(images))


def score_pixels(
    plan: EvaluationPlan,
    truth: GroundTruth,
    counted: Sequence[Counted],
    masks: Callable[[int], tuple[np.ndarray, np.ndarray] | None],
    warnings: Sequence[str] = (),
) -> ImageEvaluation:
    """`masks` gives an image's true and predicted values, if they are at hand."""
    counted = sorted(counted, key=lambda each: each.image)
    images = np.array([each.image for each in counted], int).repeat([each.cells.shape[1] for each in counted])
    cells = Confusions(images, *np.hstack([np.zeros((3, 0), int), *(each.cells for each in counted)]))
    cells = cells.where((cells.actual != WIDE_VOID) & ((cells.actual != 0) | (not plan.drops_label_zero)))
    if not len(cells.images):
        raise InputError(f"The images of {plan.truth_path} that are scored have no labelled pixel. Check --split.")
    named = pixel_classes(truth.classes.table.classes, plan.drops_label_zero)
    values = np.unique(cells.predicted[cells.predicted != WIDE_VOID])
    label_of, said = _labels_of_values(plan, truth, named, max(each.channels for each in counted), values)
    seen = {*cells.actual.tolist(), *(() if named else label_of[values].tolist())} - {NONE}
    classes = dict(sorted(({label: str(label) for label in seen} | named).items()))
    class_of_label = np.full(WIDE_VOID + 1, NONE)
    class_of_label[list(classes)] = np.arange(len(classes))
    names, class_of_value = distinct_names(list(classes.values()), classes), class_of_label[label_of]
    if strays := values[class_of_value[values] == NONE].tolist():
        listed = some_of(map(str, strays))
        said.append(f"The predictions have values that are no class of the truth, and count as wrong: {listed}.")
    by_value = cells._replace(
        actual=class_of_label[cells.actual], predicted=np.where(cells.predicted == WIDE_VOID, NONE, cells.predicted)
    )
    by_class = by_value._replace(predicted=class_of_value[cells.predicted])
    if changed := [truth.images[each.image].id for each in counted if each.is_changed]:
        said.append(
            records_serve(plan, f"The source of {plan.settings.dataset} now has other masks for {some_of(changed)}")
        )
    scored = np.isin(np.arange(len(truth.images)), cells.images)
    if blank := [truth.images[each.image].id for each in counted if not scored[each.image]]:
        said.append(f"Left out {len(blank):,} images that have no labelled pixel: {some_of(blank)}.")
    remedy = "list the model's classes in order with --names, or for ADE20K give --reduce-zero-label"
    advice = _check_order(by_value, class_of_value[: values.max(initial=0) + 1], names, remedy)

    def classes_in(image: int) -> tuple[np.ndarray, np.ndarray] | None:
        if not (pair := masks(image)):
            return None
        return _through(class_of_label, pair[0]), _through(class_of_value, pair[1])

    device = ",".join(sorted({each.device for each in counted}))

    def judge(images: np.ndarray) -> Verdict:
        return Semantic().judge(by_class.where(images[by_class.images]), len(names))

    told = [*advice, *warnings, *said, *truth.warnings]
    return ImageEvaluation(plan, truth, names, scored, judge(scored), judge, told, device, classes_in)


def _through(table: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask == VOID, NONE, table[mask]) if mask.itemsize == 1 else table[mask]


def _labels_of_values(
    plan: EvaluationPlan, truth: GroundTruth, classes: Mapping[int, str], channels: int, values: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The truth's label for each value that a prediction may hold, and warnings."""
    settings, labels, warnings = plan.settings, np.full(WIDE_VOID + 1, NONE), []
    names = read_channel_names(settings.names) if settings.names else plan.model.names if plan.model else ()
    if channels or names:
        try:
            own = pixel_labels(channels or len(names), classes, names, plan.drops_label_zero)
        except ValueError as error:
            raise InputError(f"{plan.outputs} {error}") from None
        if unnamed := [name for label, name in classes.items() if label not in own]:
            warnings.append(f"The model lacks classes of the truth, which score 0: {some_of(unnamed)}.")
    elif truth.source_format == "cityscapes" and values.max(initial=0) >= len(cityscapes.CLASSES):  # its own ids
        label_of = {name: label for label, name in classes.items()}
        own = np.array([label_of.get(cityscapes.CLASSES.get(at, ""), NONE) for at in range(VOID)])
    else:
        own = np.arange(WIDE_VOID) + plan.drops_label_zero - (settings.numbering == "index-from-1")
    labels[: len(own)] = own
    return np.where(labels == WIDE_VOID, NONE, labels), warnings


def _check_order(cells: Confusions, given: np.ndarray, names: Sequence[str], remedy: str) -> Iterator[str]:
    """A warning where the predicted numbers, which `given` turns into classes, score far better in another order."""

    def accuracy(predicted: np.ndarray) -> float:
        hits, labelled, _ = cells._replace(predicted=predicted).totals(len(names))
        return mean(shares(hits, labelled))

    given = np.append(given, NONE)
    by_alphabet = np.append(np.argsort(names), NONE)
    orders = {
        "each class taken for the next one": np.where((given == NONE) | (given + 1 == len(names)), NONE, given + 1),
        "each class taken for the one before": np.append(NONE, given[:-1]),
        "the classes in alphabetical order": by_alphabet[given],
    }
    trials = {
        advice: np.where(cells.predicted == NONE, NONE, order[cells.predicted]) for advice, order in orders.items()
    }
    # Any other order is learnt from the matches, for each half of the images from the other half.
    odd = np.unique(cells.images, return_inverse=True)[1] % 2 == 1
    from_even, from_odd = (_learnt_order(cells.where(half), given)[cells.predicted] for half in (~odd, odd))
    trials["the classes in another order"] = np.where(odd, from_even, from_odd)
    accuracies, as_given = (
        {advice: accuracy(trial) for advice, trial in trials.items()},
        accuracy(given[cells.predicted]),
    )
    advice = next(advice for advice, own in accuracies.items() if own >= 0.9 * max(accuracies.values()))
    if is_clearly_better(accuracies[advice], max(as_given, _CHANCE / len(names) ** 0.5)):
        yield (
            f"Check the set-up. The mean accuracy of a class is {as_given:.3f} as given, and {accuracies[advice]:.3f} "
            f"with {advice} ({remedy}). The figures reported are those of the given settings."
        )


def _learnt_order(cells: Confusions, given: np.ndarray) -> np.ndarray:
    """For each predicted number, the class that it most often lies on."""
    actual, predicted, _ = cells.where(cells.predicted != NONE).pairs()[:, ::-1]
    order = given.copy()
    order[predicted] = actual
    return order
