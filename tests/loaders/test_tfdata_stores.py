"""tf.data on object stores."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from shardwright import InputError
from tests.loaders.tunnel import Tunnel
from tests.making import ids_of
from transforms_lib.loaders.tfdata import load

READ = """
import json, os, sys
from shardwright import open_dataset
from transforms_lib.loaders.tfdata import load

open_dataset(sys.argv[1])
del os.environ["STORAGE_EMULATOR_HOST"]  # our own client is connected by now
batches = load(sys.argv[1], shuffle=True, seed=3)
print(json.dumps([name.decode() for _, targets in batches for name in targets["id"].numpy()]))
"""


def shards_fetched(requests):
    """GCS also answers a GET with a file's size, which has no `alt=media`."""
    asked = (path for method, path in requests if method == "GET")
    paths = (path.partition("?")[0] for path in asked if "alt=media" in path or "/storage/v1/" not in path)
    return {path for path in paths if path.endswith(".tfrecord")}


def read_in_a_new_process(path, **environment):
    done = subprocess.run([sys.executable, "-c", READ, path], env=os.environ | environment, stdout=subprocess.PIPE)
    assert done.returncode == 0
    return json.loads(done.stdout)


def test_a_pipeline_fetches_only_its_own_shards_and_only_once(boxed, uploaded, proxy, tmp_path):
    first_half = {"input_context": tf.distribute.InputContext(2, 0)}
    proxy.reset()
    assert ids_of(load(uploaded, local_copy=tmp_path, **first_half)) == ids_of(load(boxed, **first_half))
    assert 0 < len(shards_fetched(proxy.requests)) < len(list(boxed.glob("tfrecord/*.tfrecord")))

    assert ids_of(load(uploaded, local_copy=tmp_path)) == ids_of(load(boxed))
    proxy.reset()
    assert ids_of(load(uploaded, local_copy=tmp_path, epoch=1)) == ids_of(load(boxed))
    assert not shards_fetched(proxy.requests)


def test_a_store_needs_no_option(boxed, uploaded):
    assert ids_of(load(uploaded)) == ids_of(load(boxed))


def test_a_copy_that_would_fill_the_disk_is_refused(uploaded, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="has room for 0 MB"):
        load(uploaded, local_copy=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_the_temporary_copy_goes_with_the_process(boxed, uploaded, tmp_path):
    assert read_in_a_new_process(uploaded, TMPDIR=str(tmp_path)) == ids_of(load(boxed, shuffle=True, seed=3))
    assert not list(tmp_path.glob("shardwright-*"))


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_tensorflows_own_client_streams_from_gcs_despite_passing_failures(boxed, uploaded, proxy, tmp_path):
    tunnel = Tunnel(proxy.upstream, tmp_path)
    tunnel.fault = lambda method, path: 503 if len(tunnel.requests) in (1, 5) else None
    proxy.reset()
    stand_in = {"https_proxy": tunnel.url, "no_proxy": "127.0.0.1", "CURL_CA_BUNDLE": str(tunnel.certificate)}
    try:
        ids = read_in_a_new_process(uploaded, **stand_in, GOOGLE_AUTH_TOKEN_FOR_TESTING="stub")
    finally:
        tunnel.shutdown()

    assert ids == ids_of(load(boxed, shuffle=True, seed=3))
    assert tunnel.faults == 2 and shards_fetched(tunnel.requests) and not shards_fetched(proxy.requests)
