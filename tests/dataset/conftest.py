"""Other people's readers, kept offline."""

import pytest


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def tfds(monkeypatch):
    import tensorflow_datasets
    from tensorflow_datasets.core.utils import gcs_utils

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    return tensorflow_datasets


@pytest.fixture
def load_dataset(monkeypatch, tmp_path):
    import datasets
    import huggingface_hub.constants

    for settings in (datasets.config, huggingface_hub.constants):
        monkeypatch.setattr(settings, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets.load_dataset
