"""`embed`, `batch_step`, and the copies that embeddings show."""

import shutil

import apache_beam as beam
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from beam_pipelines.conversion import build
from shardwright import InputError, Job, convert, open_dataset, remove
from tests.conversion.samples import ledger_of
from tests.making import encoded, put, shard_checksums
from tests.test_manual import follow
from transforms_lib.conversion.models import cache


class Blocks(torch.nn.Module):
    """An embedding that a mirror does not change. It counts the images that it is given."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.batches = gain, []
        self.eval()

    def forward(self, images):
        self.batches.append(len(images))
        cells = torch.nn.functional.adaptive_avg_pool2d(images, 4) - 0.5
        return (cells + cells.flip(3)).flatten(1) * self.gain


def blocks(seed):
    cells = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(cells).resize((64, 64), Image.Resampling.NEAREST)


def folder(path, images):
    for name, image in images.items():
        put(path / f"{name}.jpg", encoded(image))
    return path


@pytest.fixture
def source(tmp_path):
    return folder(tmp_path / "source", {str(seed): blocks(seed) for seed in range(10)})


def run(source, output, **settings):
    return convert(source, output, **{"source_format": "images", "workers": 1, **settings})


def reasons(output):
    return {line["id"].removesuffix(".jpg"): line["reason"] for line in ledger_of(output)}


def test_embeddings_are_the_models_and_only_new_images_get_one(source, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "IMAGES_A_BUCKET", 11)
    model = Blocks()
    run(source, tmp_path / "1", embed=model, embed_size=64, batch_size=4)
    assert sorted(model.batches) == [2, 4, 4]
    for record in open_dataset(tmp_path / "1"):
        expected = Blocks()(torch.from_numpy(record.pixels / np.float32(255)).permute(2, 0, 1)[None])[0]
        np.testing.assert_allclose(record.fields["embedding"], expected, atol=0.01)

    shutil.copy(source / "0.jpg", source / "renamed.jpg")
    folder(source, {"new": blocks(99)})
    put(source / "bad.jpg", b"no image")
    model.batches.clear()
    summary = run(source, tmp_path / "2", embed=model, embed_size=64, reuse=tmp_path / "1")
    assert model.batches == [1, 1]  # one of them shows that the model is the same
    assert summary["shards_reused"] and reasons(tmp_path / "2") == {"bad": "corrupt_image"}

    run(source, tmp_path / "3", embed=Blocks(gain=2), embed_size=64, reuse=tmp_path / "2")
    old, new = (open_dataset(tmp_path / name).get("3.jpg").fields["embedding"] for name in "23")
    np.testing.assert_allclose(new, old * 2, atol=1e-5)


def test_a_stopped_run_keeps_its_finished_buckets(source, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "IMAGES_A_BUCKET", 5)
    model = Blocks()
    with pytest.raises(InputError, match="ZeroDivisionError"):
        run(source, tmp_path / "out", embed=lambda images: 1 / 0 if model.batches else model(images))

    run(source, tmp_path / "out", embed=model)

    assert len(model.batches) == 3 and sum(model.batches) == 10 + 1


def test_the_decoder_of_batches_gives_the_same_embeddings(source, tmp_path):
    pytest.importorskip("torchvision")
    put(source / "turned.jpg", encoded(blocks(20), orientation=6))
    put(source / "other.png", encoded(blocks(21), "PNG"))
    for decode in ("cpu", "gpu"):
        run(source, tmp_path / decode, embed=Blocks(), embed_size=32, decode=decode, device="cpu")
    cpu, gpu = ([each.fields["embedding"] for each in open_dataset(tmp_path / name)] for name in ("cpu", "gpu"))
    assert len(cpu) == 12
    np.testing.assert_allclose(gpu, cpu, atol=0.1)


def test_what_a_filter_leaves_out_is_not_embedded_and_a_removed_image_is_forgotten(source, tmp_path):
    model = Blocks()
    run(source, tmp_path / "out", embed=model, where="id < '6'", limit=3)
    assert model.batches == [3]

    own = cache.Cache.at(str(tmp_path / "out"), "embeddings")
    gone, *kept = (record.id for record in open_dataset(tmp_path / "out"))
    remove(tmp_path / "out", ids=put(tmp_path / "ids.txt", gone), workers=1)
    [saved] = own.read(cache.Bucket(0, 0))
    assert sorted(saved.ids.values()) == sorted([name] for name in kept) and len(saved.results) == 2


def test_a_batch_step_sets_fields_drops_images_and_is_cached(source, tmp_path):
    log = str(tmp_path / "log")

    def step(images, samples):
        with open(log, "a") as file:
            file.write(f"{len(images)} ")
        assert all(image.size == (sample.width, sample.height) for image, sample in zip(images, samples, strict=True))
        marked = [each.with_fields(score=int(each.id[0]), length=len(each.fields["embedding"])) for each in samples]
        return [each.with_drop("dull") if each.id < "7" else each for each in marked]

    settings = {"embed": Blocks(), "batch_step": step, "where": "score < 9 AND id <> '0.jpg'", "batch_size": 5}
    run(source, tmp_path / "1", **settings)
    run(source, tmp_path / "2", reuse=tmp_path / "1", **settings)

    assert sorted((tmp_path / "log").read_text().split()) == ["4", "5"]
    assert sorted((each.fields["score"], each.fields["length"]) for each in open_dataset(tmp_path / "2")) == [
        (7, 48),
        (8, 48),
    ]
    assert reasons(tmp_path / "2") == dict.fromkeys("123456", "dull") | dict.fromkeys("09", "where_false")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"embed": lambda images: images}, "gives any × 3 × 224 × 224, and not N × D"),
        ({"embed": lambda images: 1 / 0}, "failed on 10 images.*ZeroDivisionError"),
        ({"embed": "weights.pth"}, "not a kind of model"),
        ({"batch_step": lambda images, samples: samples[1:]}, "returned 9 samples for 10 images"),
        ({"dedupe": "embedding"}, "Add --embed"),
        ({"similarity": 0.8}, "no effect without"),
    ],
)
def test_faults_are_explained(source, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run(source, tmp_path / "out", **settings)


def test_lookalikes_go_and_the_files_are_the_same_on_any_runner(source, tmp_path, as_on_a_cluster, monkeypatch):
    folder(source, {"mirror": ImageOps.mirror(blocks(1)).resize((48, 48)), "crop": blocks(2).crop((2, 2, 62, 62))})
    tests = folder(tmp_path / "tests", {"leak": ImageOps.mirror(blocks(3)), "other": blocks(50)})
    settings = {"embed": Blocks(), "dedupe": "embedding", "decontaminate": tests, "where": "len(embedding) > 1"}

    alone = run(source, tmp_path / "alone", **settings)
    assert reasons(tmp_path / "alone") == {"mirror": "duplicate", "crop": "duplicate", "3": "contaminated"}

    assert shard_checksums(run(source, tmp_path / "two", workers=2, **settings)) == shard_checksums(alone)
    as_on_a_cluster()
    assert shard_checksums(run(source, tmp_path / "cluster", **settings)) == shard_checksums(alone)


@pytest.mark.parametrize(("dedupe", "leaks"), [("exact", "ab"), ("near", "abc"), (None, "abc")])
def test_only_training_images_are_decontaminated(tmp_path, dedupe, leaks):
    tests = folder(tmp_path / "tests", {"1": blocks(1), "2": blocks(2)})
    put(tests / "3.jpg", b"no image")
    folder(tmp_path / "source/train", {"a": blocks(1), "b": blocks(1), "c": blocks(2).resize((96, 96)), "d": blocks(4)})
    folder(tmp_path / "source/val", {"e": blocks(2)})

    summary = run(tmp_path / "source", tmp_path / "out", dedupe=dedupe, decontaminate=tests)

    assert {name[-1]: why for name, why in reasons(tmp_path / "out").items()} == dict.fromkeys(leaks, "contaminated")
    assert dedupe == "exact" or any("1 images of" in warning for warning in summary["warnings"])


@pytest.mark.slow
def test_the_manuals_page_runs_and_its_embeddings_are_those_of_transformers(tmp_path, monkeypatch):
    import transformers

    monkeypatch.chdir(tmp_path)
    follow("embeddings")

    name, record = "facebook/dinov2-small", open_dataset("clean", "val")[0]
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(record.image, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output[0].detach()
    np.testing.assert_allclose(record.fields["embedding"], expected, atol=0.05)
    assert min(each.fields["ratio"] for each in open_dataset("wide", "train")) > 1.2


def test_a_cluster_is_asked_for_a_gpu_for_the_model_alone(source, tmp_path):
    pipeline = beam.Pipeline()
    build(Job.of(source, tmp_path / "out", embed=Blocks(), dedupe="embedding"), pipeline)
    graph = pipeline.to_runner_api().components
    hinted = [
        each.unique_name
        for each in graph.transforms.values()
        if each.environment_id and graph.environments[each.environment_id].resource_hints
    ]
    assert len(hinted) == 1 and "/Embed/Run/" in hinted[0]
