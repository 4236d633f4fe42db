import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import InputError, OutputWriter
from transforms_lib import storage
from transforms_lib.detection import output_writer
from transforms_lib.detection.saved_outputs import read_outputs

HEAD = torch.arange(24.0).reshape(6, 2, 2)
SAVERS = {
    "a.npz": lambda path: np.savez_compressed(path, head=HEAD.half().numpy(), input_size=[64, 64]),
    "batch_axis.npz": lambda path: np.savez(path, HEAD[None].numpy()),
    "a.npy": lambda path: np.save(path, np.asfortranarray(HEAD.numpy().astype(">f8"))),
    "a.pt": lambda path: torch.save(HEAD.bfloat16().requires_grad_(), path),
    "list.pt": lambda path: torch.save([HEAD[None]], path),
    "ids.pt": lambda path: torch.save({"ids": ["a"], "heads": (HEAD[None],)}, path),
    "a.safetensors": lambda path: safetensors.torch.save_file({"head": HEAD.bfloat16()}, path),
}


def read(path):
    return read_outputs(storage.stat(str(path)), "a")


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_tensor(tmp_path, name):
    SAVERS[name](tmp_path / name)
    (image,) = read(tmp_path / name)
    assert (image.name, [tensor.tolist() for tensor in image.tensors]) == ("a", [HEAD.tolist()])


@settings(max_examples=150)
@given(name=st.sampled_from(sorted(SAVERS)), place=st.floats(0, 1, exclude_max=True), cut=st.booleans())
def test_damage_anywhere_is_harmless_or_names_the_file(tmp_path, name, place, cut):
    SAVERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    at = int(place * len(content))
    (tmp_path / name).write_bytes(content[:at] + (b"" if cut else bytes([content[at] ^ 0x55]) + content[at + 1 :]))
    try:
        images = read(tmp_path / name)
    except InputError as error:
        assert name in str(error)
    else:
        assert not cut and len(images) == 1


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["a.pt", "a.npy", "a.npz"])
def test_nothing_is_unpickled(tmp_path, name):
    payload = [MakesAFolder(tmp_path / "ran")]
    save = {"a.pt": lambda path, value: torch.save(value, path), "a.npy": np.save, "a.npz": np.savez}[name]
    save(tmp_path / name, payload)

    with pytest.raises(InputError, match=f"{name} holds pickled objects"):
        read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"head": np.zeros((6, 2, 2), np.int8)}, "'head' as int8"),
        ({"ids": ["a", "b"], "head": np.zeros((3, 6, 2, 2))}, r"2 ids, but tensors for \[3\]"),
        ({"ids": [1.5], "head": np.zeros((1, 6, 2, 2))}, "neither text nor whole numbers"),
        ({"head": np.zeros((6, 2, 2)), "geometry": np.zeros(8)}, "`geometry`"),
        ({"head": np.zeros(6), "other": np.zeros(6)}, "no tensor"),
    ],
)
def test_unfit_contents(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz .*{message}"):
        read(tmp_path / "a.npz")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_oversized_tensors_are_refused_under_a_memory_cap(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "header.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "inflating.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("head.npy", bytes(1000))
        archive.infolist()[0].file_size = 3 << 30
    torch.save(torch.zeros(1, 1).expand(10**6, 10**6), tmp_path / "expanding.pt")
    with open(tmp_path / "sparse.safetensors", "wb") as file:
        file.truncate(3 << 30)
    script = """
import resource, sys, psutil
from transforms_lib import storage
from transforms_lib.detection.saved_outputs import read_outputs
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (200 << 20),) * 2)
for file in storage.walk(sys.argv[1]):
    try:
        read_outputs(file, "a")
    except ValueError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert run.stdout.count("the limit is 2 GiB") == 4


def test_the_writer_saves_ids_heads_and_geometry_in_small_files(tmp_path, device, monkeypatch):
    monkeypatch.setattr(output_writer, "_FILE_BYTES", 500)
    ids, heads = ["../a", "é/b", "007"], [torch.stack([HEAD, HEAD + 1, HEAD + 2]).bfloat16().to(device)] * 2
    targets = [{"geometry": torch.tensor([-0.5, 0.5, 64, 0, 128, 100 + row, 64, 64])} for row in range(3)]
    for _ in range(2):
        OutputWriter(tmp_path / "out").add(ids, heads, targets)

    files = list((tmp_path / "out").iterdir())
    images = {image.name: image for path in files for image in read(path)}

    assert len(files) == 2
    assert {name: image.geometry.source[1] for name, image in images.items()} == {"../a": 100, "é/b": 101, "007": 102}
    assert [tensor.tolist() for tensor in images["007"].tensors] == [(HEAD + 2).tolist()] * 2


def test_the_writer_takes_a_tensor_of_ids_and_checks_their_number(tmp_path):
    OutputWriter(tmp_path).add(torch.tensor([139]), HEAD[None])
    assert [image.name for image in read(next(tmp_path.iterdir()))] == ["139"]
    with pytest.raises(ValueError, match=r"for 2 images.* but got \(1, 6, 2, 2\)"):
        OutputWriter(tmp_path).add(["a", "b"], HEAD[None])
