"""Pairs label files with the images of their stems. Of several, the one whose path is most like the label's wins."""

import collections
import functools
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator

from transforms_lib.iterables import grouped
from transforms_lib.sources.files.finding import fold
from transforms_lib.sources.files.folders import is_named_for_images
from transforms_lib.sources.files.listing import folder_of, is_image, stem_of

Pairs = dict[str, list[str]]  # each label's images: one, none, or several that fit equally well
MayPair = Callable[[str, str], bool]  # of a label's folder and an image's


def pair(
    labels: Iterable[str],
    images: Iterable[str],
    stem: Callable[[str], str],
    may_pair: MayPair,
    last_stem: Callable[[str], str] = posixpath.basename,
) -> Pairs:
    """`stem` is of a label. An image goes only to those that it fits best: `a/1.xml` never takes `b/1.xml`'s."""
    pairs: Pairs = {label: [] for label in labels}
    free, may_pair = list(images), functools.cache(may_pair)
    for spell, name_of in ((str, stem_of), (fold, stem_of), (fold, last_stem)):
        labels_of, images_of = collections.defaultdict(list), collections.defaultdict(list)
        for label in (label for label, found in pairs.items() if not found):
            labels_of[spell(stem(label))].append(label)
        if not labels_of:
            break
        taken = set(itertools.chain.from_iterable(pairs.values()))
        for image in itertools.filterfalse(taken.__contains__, free):
            images_of[spell(name_of(image))].append(image)
        for key, alike in labels_of.items():
            found = images_of.get(key, [])
            if len(alike) == len(found) == 1:
                pairs[alike[0]] = found if may_pair(folder_of(alike[0]), folder_of(found[0])) else []
            elif found:
                pairs.update(_closest(alike, found, may_pair))
    return pairs


def listed_stem(name: str) -> str:
    """A list or a label may name an image with its extension or without."""
    return stem_of(name) if is_image(name) else posixpath.basename(name)


def _closest(labels: list[str], images: list[str], may_pair: MayPair) -> Iterator[tuple[str, list[str]]]:
    """By an index for each degree of likeness, since the frames of thousands of videos may share a stem."""
    depths = range(1 + max(label.count("/") for label in labels))
    degrees = [degree for degree in itertools.product(depths, depths) if sum(degree) in depths]
    for degree in sorted(degrees, key=lambda degree: (sum(degree), degree[1]), reverse=True):
        index = grouped((_ends(image, *degree), image) for image in images)
        index.pop(None, None)
        found = {
            label: fitting
            for label in labels
            if (
                fitting := [
                    image
                    for image in index.get(_ends(label, *degree), ())
                    if may_pair(folder_of(label), folder_of(image))
                ]
            )
        }
        found = {label: _best(label, fitting) for label, fitting in found.items()}
        yield from found.items()
        taken = {image for best in found.values() for image in best}
        labels, images = [label for label in labels if label not in found], [i for i in images if i not in taken]


def _ends(name: str, outer: int, inner: int) -> tuple[str, ...] | None:
    """So many of the outermost and innermost folders above a file, if it has that many."""
    folders = name.split("/")[:-1]
    return (*folders[:outer], *folders[len(folders) - inner :]) if outer + inner <= len(folders) else None


def _best(label: str, images: list[str]) -> list[str]:
    folder, _, name = label.rpartition("/")

    def merit(image: str) -> tuple[int, ...]:
        image_folder, _, image_name = image.rpartition("/")
        shared = len(set(folder.split("/")).intersection(image_folder.split("/")))
        return image_name == name, image_folder == folder, shared, is_named_for_images(image_folder)

    highest = max(map(merit, images))
    return [image for image in images if merit(image) == highest]
