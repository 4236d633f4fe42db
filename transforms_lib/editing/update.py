"""`convert --update`: a dataset again, with the labels of some images as a labelling tool has returned them."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from transforms_lib import storage
from transforms_lib.conversion.commit.claim import refuse_output
from transforms_lib.conversion.commit.summary import with_remedies
from transforms_lib.conversion.repairs import screen
from transforms_lib.dataset.manifest import LedgerLine, find_manifest, has_manifest, load_manifest
from transforms_lib.dataset.snapshot import Snapshot, is_whole
from transforms_lib.editing.fixes import updated_objects
from transforms_lib.editing.revision import Edits, Place, Revision, places_in, settle
from transforms_lib.errors import InputError, some_of
from transforms_lib.export.cvat import NO_OBJECTS
from transforms_lib.export.labelling import in_xml, point_names
from transforms_lib.export.target import lasting_number, own_name, wanted_name
from transforms_lib.images.decoding import read_size
from transforms_lib.images.geometry import Fit, Geometry
from transforms_lib.iterables import grouped
from transforms_lib.json_values import Json
from transforms_lib.parallel import workers
from transforms_lib.records import Annotation, Note, Object, Sample
from transforms_lib.selection.classes import ClassTable, read_chosen_classes, with_classes
from transforms_lib.selection.merge import Sources, source_paths
from transforms_lib.settings.conversion import Settings
from transforms_lib.settings.options import flag, options_of
from transforms_lib.sources.bases.image_rows import CLASSES_FIELD
from transforms_lib.sources.catalog import Catalog
from transforms_lib.sources.files.finding import name_key
from transforms_lib.sources.formats.label_studio import uploaded_key
from transforms_lib.sources.reading import Request
from transforms_lib.sources.shares import read_whole
from transforms_lib.sources.splits import meaning_of
from transforms_lib.storage.output_folder import OutputFolder

_OF_FIXES = ("source_format", "columns", "box_format", "images", "conf")  # the settings by which FIXES is read
_UNLABELLED = ("missing_image", "ambiguous_image", "missing_label")  # drops that say nothing against its labels

Target = tuple[Place, Annotation]


def update(source: Sources, output: storage.PathLike, settings: Settings) -> Json:
    """What `shardwright convert --update --json` prints."""
    output, origin = storage.absolute(output), _dataset(source, settings)
    refuse_output(output, (origin.folder, settings.update))
    if storage.lies_in(output, origin.folder):
        raise InputError(f"--update leaves {origin.folder} untouched, so OUTPUT must lie elsewhere.")
    with OutputFolder(output).locked(not settings.dry_run) as has_lock, workers.running(settings.workers):
        fixes = _Fixes(origin, settings)
        revision = fixes.revision()
        manifest, written = revision.manifest, len(revision.edits) * len(revision.manifest.made_with.format)
        if not settings.dry_run and _is_done(output, revision, settings):
            manifest, written = load_manifest(output), 0
        elif not settings.dry_run:
            manifest = revision.publish(output, has_lock)
    return {
        "output": output,
        "dry_run": settings.dry_run,
        "source_format": fixes.catalog.format,
        "classes": sum(item.index is not None for item in manifest.classes),
        "splits": msgspec.to_builtins(manifest.splits),
        "images_returned": len(fixes.samples),
        "images_changed": sum(map(len, revision.edits.values())),
        "shards_written": written,
        "shards_reused": sum(len(split.shards) for split in manifest.splits.values()) - written,
        "ledger": with_remedies(manifest.ledger),
        "warnings": fixes.warnings,
    }


def _dataset(source: Sources, settings: Settings) -> Snapshot:
    paths = source_paths(source)
    if len(paths) > 1 or not find_manifest(paths[0]):
        raise InputError(
            f"--update corrects one converted dataset, and {some_of(paths)} is not that. Convert it first."
        )
    origin = Snapshot(paths[0])
    made = origin.manifest.made_with
    if made.tile:
        raise InputError(f"{paths[0]} is cut into tiles. Update a dataset of the whole images, and cut that up.")
    for name, option in options_of(settings).items():
        is_own = getattr(settings, name) in (getattr(Settings, name), getattr(made, name))
        if not (is_own or option.effect == "run" or name in (*_OF_FIXES, "classes")):
            raise InputError(f"--update changes only labels. Leave out {flag(name)}, and convert the result with it.")
    return origin


def _is_done(output: str, revision: Revision, settings: Settings) -> bool:
    """Raises InputError if the output is another dataset."""
    finished = settle(output)
    is_same = finished and finished.plan == revision.fingerprint
    if has_manifest(output) and not (is_same or settings.overwrite):
        raise InputError(f"{output} holds another dataset. Replace it with --overwrite, or write to a new folder.")
    return bool(is_same) and not settings.rewrite and is_whole(output)


@dataclasses.dataclass
class _Fixes:
    origin: Snapshot
    settings: Settings

    def __post_init__(self) -> None:
        self.path, self.warnings = str(self.settings.update), list[str]()
        reading = {name: getattr(self.settings, name) for name in _OF_FIXES}
        *read, catalog = read_whole(Request(self.path, Settings(fields=("all",), crowds="keep", **reading)))
        assert isinstance(catalog, Catalog)
        self.catalog, self.samples = catalog, [each for each in read if isinstance(each, Sample)]
        self.manifest = self.origin.manifest.copy()
        if self.settings.classes:
            self.manifest.classes = with_classes(
                self.manifest.classes, read_chosen_classes(self.settings.classes).names
            )
        self.table = ClassTable(self.manifest.classes)
        self.names = {in_xml(item.name).strip(): item.name for item in self.manifest.classes}

    def revision(self) -> Revision:
        manifest, lines, bare = self.manifest, list[LedgerLine](), list[str]()
        edits = collections.defaultdict[Place, Edits](dict)
        reviewed = collections.Counter[str]()
        self._refuse_unreadable()
        for sample, (place, stored) in self._paired():
            if not self._is_annotated(sample):
                bare += [f"{place.split}/{stored.id}"] * bool(stored.objects)
                continue
            notes, split = list[Note](), manifest.splits[place.split]
            reviewed[place.split] += 1
            if (new := self._updated(stored, sample, notes)) != stored:
                edits[place][stored.id] = new
            elif not any(note.action == "dropped_object" for note in notes):
                continue
            lines += (LedgerLine.of(place.split, stored.id, note) for note in notes)
            added, dropped = len(new.objects) - len(stored.objects), sum(n.action == "dropped_object" for n in notes)
            split.objects += added
            split.objects_dropped += dropped
            split.objects_read += added + dropped
            split.most_objects = max(split.most_objects, len(new.objects))
        for name, split in manifest.splits.items():
            split.predicted = (
                False if manifest.is_predicted(name) and reviewed[name] == split.written else split.predicted
            )
        if bare:
            self.warnings.append(
                f"{len(bare):,} images came back with no labels, so they keep theirs: {some_of(bare)}. "
                f"To clear one in CVAT, give it the tag {NO_OBJECTS!r}."
            )
        manifest.updates = [*(manifest.updates or ()), self.path]
        return Revision(self.origin, manifest, dict(edits), lines)

    def _refuse_unreadable(self) -> None:
        """An object that can't be read would look like one that was deleted."""
        for sample in self.samples:
            faults = (note for note in sample.notes if note.action != "repaired")
            if fault := next((note for note in faults if note.reason not in (*_UNLABELLED, "low_score")), None):
                raise InputError(f"{self.path} can't be read whole: {fault.detail}. Correct that, and run again.")
        named = {name for sample in self.samples for name in (*_tags(sample), *(item.name for item in sample.objects))}
        if unknown := sorted(repr(name) for name in named - {NO_OBJECTS} if name not in self.names):
            raise InputError(
                f"{self.path} has classes that {self.origin.folder} lacks: {some_of(unknown)}. "
                "Correct them, or to add them, list them in a file for --classes."
            )

    def _paired(self) -> Iterator[tuple[Sample, Target]]:
        keys = {key for sample in self.samples for key in _keys(sample.file_name)}
        scan = functools.partial(_named_in, keys=keys)
        scanned = workers.current().map(scan, places_in(self.origin.folder, self.manifest))
        found = grouped(itertools.chain.from_iterable(scanned))
        targets = [next(filter(None, map(found.get, _keys(sample.file_name))), []) for sample in self.samples]
        if unknown := [sample.file_name for sample, own in zip(self.samples, targets, strict=True) if not own]:
            raise InputError(
                f"{self.path} has {len(unknown):,} images that {self.origin.folder} lacks: {some_of(unknown)}. "
                "Check that it was exported from this dataset, or take them out."
            )
        taken: dict[tuple[str, str], Sample] = {}
        for sample, own in zip(self.samples, targets, strict=True):
            place, stored = self._only(sample, own)
            if self._is_annotated(sample) and taken.setdefault((place.split, stored.id), sample) is not sample:
                raise InputError(f"{self.path} has labels for {place.split}/{stored.id} twice. Keep one set.")
            yield sample, (place, stored)

    def _only(self, sample: Sample, targets: list[Target]) -> Target:
        """A split settles it only where FIXES has several, since one that names none is read as `train`."""
        is_stated = len(self.catalog.splits) > 1 or sample.split != "train"
        in_split = [each for each in targets if is_stated and meaning_of(each[0].split) == meaning_of(sample.split)]
        if len(own := in_split or targets) > 1:
            images = some_of(f"{place.split}/{stored.id}" for place, stored in own)
            raise InputError(
                f"{sample.file_name} of {self.path} could be any of {images}. "
                "Export with --to cvat or --to label-studio, which give each image a name of its own."
            )
        return own[0]

    def _is_annotated(self, sample: Sample) -> bool:
        """Label Studio gives only the tasks that someone has submitted."""
        return bool(
            sample.objects
            or _tags(sample)
            or (self.catalog.format == "label-studio" and not self.manifest.contents.image_labels)
        )

    def _updated(self, stored: Annotation, sample: Sample, notes: list[Note]) -> Annotation:
        drawn = self._frame(stored, sample)
        sample = screen(replace(sample.in_pixels(*drawn.source), notes=[]), None, drop_empty=False)
        notes += sample.notes
        objects = [self._in_our_terms(item, sample) for item in sample.objects]
        if objects or not self.manifest.contents.image_labels:
            stored = replace(stored, objects=updated_objects(stored, objects, drawn, self.manifest.contents, notes))
        names = [self.names[name] for name in _tags(sample) if name in self.names]
        if not names or set(names) == set(stored.classes):
            return stored
        if self.manifest.contents.multi_label:
            return replace(stored, names=names, labels=list(map(self.table.label_of, names)))
        if len(names) > 1 or not self.manifest.contents.image_labels:
            raise InputError(
                f"{self.path} gives all of {sample.file_name} the classes {some_of(names)}, and the dataset holds "
                f"{'one' if self.manifest.contents.image_labels else 'none'} for each image. Correct that."
            )
        return replace(stored, name=names[0], label=self.table.label_of(names[0]), names=UNSET, labels=UNSET)

    def _frame(self, stored: Annotation, sample: Sample) -> Geometry:
        """From the pixels that the tool showed, which were the record's or else its source's."""
        geometry, size = Geometry.of(stored), (sample.width, sample.height)
        if not all(size) and sample.normalized and sample.image:
            size = read_size(sample.image)
        if not all(size) or size == geometry.canvas:
            return Fit().geometry(geometry.canvas)
        if size != geometry.source:
            raise InputError(
                f"{self.path} has {sample.file_name} at {size[0]}x{size[1]}, and the dataset at {stored.width}x"
                f"{stored.height}, from {stored.source_width}x{stored.source_height}. Check SOURCE."
            )
        return geometry

    def _in_our_terms(self, item: Object, sample: Sample) -> Object:
        name = self.names[str(item.name)]
        label = self.table.label_of(name)
        theirs, ours = sample.keypoint_names.get(str(item.name)), point_names(self.manifest, label)
        points = item.keypoints
        if points and theirs and ours:
            by_name = {point: points[3 * at : 3 * at + 3] for at, point in enumerate(theirs)}
            if unknown := [point for point, place in by_name.items() if any(place) and point not in ours]:
                raise InputError(
                    f"{self.path} gives {name!r} a keypoint {unknown[0]!r}, which it lacks in the dataset."
                )
            points = [value for point in ours for value in by_name.get(point) or (0.0, 0.0, 0.0)]
        if points and 0 < 3 * self.manifest.contents.keypoints < len(points):
            raise InputError(f"{self.path} gives {name!r} more keypoints than the dataset has. Correct that.")
        return replace(item, name=name, label=label, keypoints=points)


def _tags(sample: Sample) -> list[str]:
    return sample.classes or sample.fields.get(CLASSES_FIELD) or []


def _keys(file_name: str) -> list[str]:
    """As it is, and less what an upload to Label Studio changes."""
    return [name_key(file_name), f"uploaded {uploaded_key(file_name)}"]


def _named_in(place: Place, keys: Collection[str]) -> list[tuple[str, Target]]:
    """The records that have one of these names: that of their file, or one that an export gives them."""
    dataset, positions = place.open()
    found: list[tuple[str, Target]] = []
    for about in (record.annotation for record in dataset.read(positions)):
        stems = wanted_name(place.split, about), own_name(place.split, about, lasting_number(place.split, about.id))
        own = {key for name in (about.file_name, *(f"{each.stem}.jpg" for each in stems)) for key in _keys(name)}
        found += ((key, (place, about)) for key in own.intersection(keys))
    return found
