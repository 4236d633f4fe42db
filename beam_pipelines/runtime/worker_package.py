"""Packs the running shardwright into a wheel for a cluster's workers.

An installed package has no sources to build from, so the wheel is made of what Python has imported.
"""

import base64
import hashlib
import importlib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

_PACKAGES = ("shardwright", "beam_pipelines", "transforms_lib")
GPU = "gpu"  # as if an extra, for the builds that can use one
_GPU_BUILDS = {"onnxruntime": ("onnxruntime-gpu", {"cuda", "cudnn"})}  # with the extras that bring its libraries
_WHEEL_HEADER = "Wheel-Version: 1.0\nGenerator: shardwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path, extras: Iterable[str]) -> Path:
    """The wheel requires `extras` outright, since Beam's workers install it by its file name alone."""
    installed = metadata.distribution("shardwright")
    stem = f"shardwright-{installed.version}"
    files = dict(_package_files()) | {
        f"{stem}.dist-info/METADATA": _metadata(installed, extras).encode(),
        f"{stem}.dist-info/WHEEL": _WHEEL_HEADER.encode(),
        f"{stem}.dist-info/entry_points.txt": (installed.read_text("entry_points.txt") or "").encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = ("".join(map(_record_line, files, files.values())) + f"{record},,\n").encode()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


def _package_files() -> Iterator[tuple[str, bytes]]:
    for package in map(importlib.import_module, _PACKAGES):
        folder = Path(package.__path__[0])
        for file in sorted(folder.rglob("*")):
            name = file.relative_to(folder.parent)
            if file.is_file() and "__pycache__" not in name.parts:
                yield name.as_posix(), file.read_bytes()


def _metadata(installed: metadata.Distribution, extras: Iterable[str]) -> str:
    lines = ["Metadata-Version: 2.1", "Name: shardwright", f"Version: {installed.version}"]
    extras = ("", *extras)
    for requirement in map(_pinned, _requirements(installed, extras)):
        if GPU in extras and requirement.name in _GPU_BUILDS:
            requirement.name, requirement.extras = _GPU_BUILDS[requirement.name]
        lines.append(f"Requires-Dist: {requirement}")
    return "\n".join(lines) + "\n"


def _requirements(installed: metadata.Distribution, extras: tuple[str, ...]) -> Iterator[Requirement]:
    for requirement in map(Requirement, installed.requires or ()):
        marker, requirement.marker = requirement.marker, None
        if any(marker.evaluate({"extra": extra}) for extra in extras) if marker else "" in extras:
            is_own_extra = requirement.name == "shardwright"
            yield from _requirements(installed, tuple(sorted(requirement.extras))) if is_own_extra else [requirement]


def _pinned(requirement: Requirement) -> Requirement:
    """Workers get this machine's versions: another codec would write other bytes than a local run."""
    here = next(iter(metadata.distributions(name=requirement.name)), None)
    if here:  # an extra may be wanted on the workers alone
        requirement.specifier = SpecifierSet(f"=={Version(here.version).public}")
    return requirement


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"
