import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parent.parent
pytest_plugins = ["tests.quickening", "tests.stores", "tests.web"]

# No cloud client may look for a metadata server, and TensorFlow need not list the CPU's features.
os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="2")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SLOW = (  # besides the tests that are marked one by one
    "tests/clusters/",
    "tests/conversion/test_balance.py",
    "tests/conversion/test_commit.py",
    "tests/conversion/test_planned_faults.py",
    "tests/conversion/test_reuse.py",
    "tests/conversion/test_step.py",
    "tests/dataset/test_diff.py",
    "tests/dataset/test_stock_readers.py",
    "tests/editing/",
    "tests/evaluation/test_command.py",
    "tests/evaluation/test_defaults.py",
    "tests/evaluation/test_ground_truth.py",
    "tests/evaluation/test_perfect_detector.py",
    "tests/evaluation/test_real_outputs.py",
    "tests/evaluation/test_setup_check.py",
    "tests/evaluation/test_verdict.py",
    "tests/evaluation/test_whole_images.py",
    "tests/export/test_output.py",
    "tests/loaders/test_defaults.py",
    "tests/loaders/test_pytorch.py",
    "tests/loaders/test_tfdata",
    "tests/pipelines/",
    "tests/prediction/test_models.py",
    "tests/prediction/test_tasks.py",
    "tests/prediction/test_tiles.py",
    "tests/reports/",
    "tests/selection/test_duplicates.py",
    "tests/selection/test_merge.py",
    "tests/selection/test_sides.py",
    "tests/sources/containers/test_guarantees.py",
    "tests/sources/test_coco.py",
    "tests/sources/test_published.py",
    "tests/sources/test_shares.py",
    "tests/sources/test_voc.py",
    "tests/storage/test_object_stores.py",
    "tests/storage/test_output_folder.py",
    "tests/storage/test_store_services.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of real public datasets."""
    folder = Path(os.environ.get("SHARDWRIGHT_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"No real data in {folder}. Set SHARDWRIGHT_DATA.")
    return folder


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """`converted(source, **settings)` is the folder of that dataset, made once. Tests must leave it as it is."""
    from shardwright import convert

    made = {}

    def convert_once(source, **settings):
        key = repr((str(source), sorted(settings.items())))
        if key not in made:
            output = tmp_path_factory.mktemp("converted")
            convert(source, output, **{"workers": 1, **settings})
            made[key] = output
        return made[key]

    return convert_once


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The drawn COCO dataset: 32 images in train and 8 in val."""
    from transforms_lib.export.drawn_sample import draw_sample

    folder = tmp_path_factory.mktemp("sample")
    draw_sample(folder)
    return folder


@pytest.fixture
def as_on_a_cluster(monkeypatch):
    """Once called, local runs have a cluster's steps, with so few files to a worker that every test needs several."""
    from beam_pipelines.runtime import runners
    from transforms_lib.sources import reading, shares

    def switch():
        monkeypatch.setattr(runners, "InProcessPipeline", runners.beam.Pipeline)
        monkeypatch.setattr(shares, "FILES_A_BATCH", 3)
        monkeypatch.setattr(reading, "FILES_A_SHARE", 1)

    return switch
