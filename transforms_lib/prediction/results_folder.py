"""The `--out` of `predict` and `evaluate`. It may also hold a user's files, so ours are known by how they start."""

import contextlib
import dataclasses
import posixpath
import re
import uuid
from collections.abc import Collection, Iterable, Mapping

from transforms_lib import storage
from transforms_lib.errors import InputError
from transforms_lib.sources.files.listing import RUN_OF_PREDICT
from transforms_lib.sources.parsers.predictions import DETECTIONS, MASKS, NAMES, PREDICTIONS
from transforms_lib.storage import folders
from transforms_lib.storage.output_folder import Claim, OutputFolder

METRICS = "metrics.json"
PAGE_START = rb'<!doctype html>\n<html lang="en">\n<head>\n(?:<meta .*\n){2}<meta .*img-src data:.*\n<title>'
_STARTS = {
    DETECTIONS: rb'\[(?:\]\Z|\{"image_id":(?:\d+|".*?"),"category_id":-?\d+,"score":[^,]*,"bbox":)',
    "report.html": PAGE_START + b"Evaluation of ",
    "errors.csv": rb"image_id,error,cause,class,score,x,y,width,height,other_class\r\n",
    "suspects.csv": rb"image_id,problem,label,detected,score,x,y,width,height\r\n",
    "outcomes.npz": rb"(?s)PK.{28}words\.npy",
    METRICS: rb'\{\n "metric": "\w+",\n "images": ',
}
SCORES = tuple(_STARTS)
_STARTS[PREDICTIONS] = rb"image_id,class,score\r\n"
_OUR_MASK = rb"(?s).{37}tEXtSoftware\0shardwright"


def starts_as(path: str, pattern: bytes) -> bool:
    return bool(re.match(pattern, storage.read(path, 0, 8192)))


@dataclasses.dataclass(frozen=True)
class ResultsFolder(OutputFolder):
    state: str = posixpath.dirname(RUN_OF_PREDICT)
    inputs: tuple[str | None, ...] = ()  # the files that the run reads

    def refuse_unfit(self, files: Collection[str]) -> None:
        """Unless these files can be written, or are the run's input and so stay as they are."""
        self.refuse_if_file()
        for name in files:
            if storage.stat(self.file(name)) and not (self._is_ours(name) or self._stays(name)):
                raise InputError(
                    f"{self.file(name)} was not written by shardwright, and would be replaced. "
                    "Move it, or give --out another folder."
                )

    def replace(self, files: Mapping[str, Iterable[bytes]]) -> None:
        """Write them in order, in the place of an earlier run's, whose metrics.json is the first to go."""
        self.refuse_unfit(files)
        self.write_claim(claim := Claim(uuid.uuid4().hex))
        stale = [name for name in (*reversed(SCORES), PREDICTIONS, NAMES) if name == METRICS or name not in files]
        for name in stale:
            if self._is_ours(name) and not self._stays(name) and not (name == NAMES and self._stays(DETECTIONS)):
                storage.delete(self.file(name))
        if not (self._stays(DETECTIONS) or self._stays(PREDICTIONS)):
            storage.delete(self.file(RUN_OF_PREDICT))
        if not storage.stat(self.file(NAMES)):
            storage.delete(self._copy_of_names)
        folders.sync(self.path)
        for name, pieces in files.items():
            if not self._stays(name):
                self._write(name, pieces, claim)
        self.remove_claim()

    def earlier_masks(self) -> list[str]:
        """The paths of an earlier run's. Raises InputError if another's PNG files would be mixed with the new ones."""
        paths = [file.path for file in storage.walk(self.file(MASKS)) if file.path.lower().endswith(".png")]
        for path, is_ours in zip(
            paths, storage.in_threads(lambda each: starts_as(each, _OUR_MASK), paths), strict=True
        ):
            if not is_ours:
                raise InputError(f"{path} was not written by shardwright. Move it, or give --out another folder.")
        return paths

    def _write(self, name: str, pieces: Iterable[bytes], claim: Claim) -> None:
        with self.drafting(name) as draft:
            for piece in pieces:
                draft.write(piece)
            self.check_claim(claim.plan)
        if name == NAMES:
            storage.write(self._copy_of_names, storage.read(self.file(NAMES)))  # a link would follow an edit
        folders.sync(self.path)

    @property
    def _copy_of_names(self) -> str:
        """Nothing in a list of names says who wrote it."""
        return self.file(f"{self.state}/{NAMES}")

    def _stays(self, name: str) -> bool:
        is_input = any(path and storage.lies_in(path, self.file(name)) for path in self.inputs)
        return is_input and name in (DETECTIONS, PREDICTIONS, NAMES)

    def _is_ours(self, name: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if name == NAMES:
                return storage.read(self.file(NAMES)) == storage.read(self._copy_of_names)
            return bool(storage.stat(self.file(name))) and starts_as(self.file(name), _STARTS[name])
        return False
