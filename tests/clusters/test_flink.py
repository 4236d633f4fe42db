import contextlib
import functools
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

SETTINGS = ("--resize", "letterbox", "--size", "128", "--masks", "--shards", "3", "--holdout", "dev=0.2")


@pytest.fixture(scope="module")
def flink(root, offline):
    for tool in ("java", "mvn"):
        if not shutil.which(tool):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Flink needs {tool}.")
    script = root / "scripts/flink.sh"
    # The first run fetches the jars, so it alone may use the network.
    subprocess.run([script, "--help"], env=os.environ | {"PATH": offline["PATH"]}, check=True)
    return script


def workers_of(script):
    workers = []
    for process in script.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "--provision_endpoint" in " ".join(process.cmdline()):
                workers.append(process)
    return workers


def wait_for(script, condition):
    while not condition():
        assert script.poll() is None, "The run ended too soon."
        time.sleep(0.05)


@pytest.mark.parametrize(("source", "kill"), [("coco", True), ("voc/VOCdevkit", False)])
def test_convert_writes_the_bytes_of_a_local_run_even_if_a_worker_is_killed(
    flink, run, offline, checksums, data, tmp_path, source, kill
):
    log, output = tmp_path / "flink.log", tmp_path / "on flink"
    local = run("shardwright", "convert", data / source, tmp_path / "local", *SETTINGS, "--json")

    command = [flink, "convert", data / source, output, *SETTINGS, "--json", "--", "--job_name=given-by-the-user"]
    with psutil.Popen(command, env=offline | {"FLINK_LOG": str(log)}, stdout=subprocess.PIPE) as script:
        try:
            if kill:
                wait_for(script, lambda: any(output.glob("webdataset/*.tar")))
                workers_of(script)[0].kill()
            summary, _ = script.communicate(timeout=600)
        finally:
            if script.poll() is None:
                script.terminate()

    assert script.returncode == 0
    assert ("from state RUNNING to RESTARTING" in log.read_text()) == kill
    expected = checksums(tmp_path / "local")
    assert {"manifest.json", "webdataset/dev-00001.tar"} <= expected.keys()
    assert checksums(output) == expected
    assert json.loads(summary)["splits"] == json.loads(local.stdout)["splits"]
    assert re.search(r"Job given-by-the-user .* from state RUNNING to FINISHED", log.read_text())
    assert re.search(r"Write.* \(2/2\) .* from RUNNING to FINISHED", log.read_text())


def test_evaluate_gives_the_results_of_a_local_run(flink, run, evaluation, data, tmp_path):
    log = tmp_path / "flink.log"
    run("shardwright", *evaluation, "--out", tmp_path / "local")

    remote = run(flink, *evaluation, "--out", tmp_path / "flink", "--json", env={"FLINK_LOG": str(log)})

    assert json.loads(remote.stdout)["AP"] == pytest.approx(0.186224, abs=1e-5)  # pycocotools' figure
    for name in ("metrics.json", "detections.json"):
        assert (tmp_path / "flink" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
    assert re.search(r"Decode.* \(2/2\) .* from RUNNING to FINISHED", log.read_text())


def test_predict_gives_the_detections_of_a_local_run(flink, run, prediction, tmp_path):
    (model, dataset, expected), log, out = prediction, tmp_path / "flink.log", tmp_path / "out"
    flags = ("--dataset", dataset, "--out", out, "--batch-size", "2", "--device", "cpu")

    run(flink, "predict", model, *flags, env={"FLINK_LOG": str(log)})

    assert {path.name for path in out.iterdir() if path.is_file()} == {"detections.json", "names.txt"}
    assert (out / "detections.json").read_bytes() == expected
    assert re.search(r"RunInference.* \(2/2\) .* from RUNNING to FINISHED", log.read_text())


def test_bad_input_gives_the_exit_code_and_message_of_a_local_run(flink, run, data, tmp_path):
    source = tmp_path / "instances_val.json"
    source.write_bytes((data / "coco/annotations/instances_val2017.json").read_bytes()[:-100])
    command = ("convert", source, tmp_path / "out", "--images", data / "coco/val2017")
    local = run("shardwright", *command, exit_code=2)
    shutil.rmtree(tmp_path / "out", ignore_errors=True)

    remote = run(flink, *command, exit_code=2)

    assert source.name in local.stderr
    assert remote.stderr == local.stderr


def test_no_wait_is_refused_since_the_job_would_be_lost(flink, run, data, tmp_path):
    refused = run(flink, "convert", data / "voc/VOCdevkit", tmp_path / "out", "--no-wait", exit_code=2)

    assert "--no-wait" in refused.stderr
    assert not (tmp_path / "out").exists()


def listening_addresses(processes):
    ids = {process.pid for process in processes}
    sockets = (item for item in psutil.net_connections() if item.pid in ids and item.status == "LISTEN")
    return [ipaddress.ip_address(item.laddr.ip.removeprefix("::ffff:")) for item in sockets]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_flink_listens_on_loopback_and_a_signal_leaves_nothing(flink, offline, data, tmp_path, stop):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [flink, "convert", data / "coco", tmp_path / "out"]
    heed = functools.partial(signal.signal, stop, signal.SIG_DFL)  # tests run in the background inherit an ignored one
    with psutil.Popen(command, env=offline | {"TMPDIR": str(scratch)}, preexec_fn=heed) as script:
        wait_for(script, lambda: workers_of(script))
        processes = script.children(recursive=True)
        addresses = listening_addresses(processes)
        script.send_signal(stop)

    assert addresses and all(address.is_loopback for address in addresses)
    assert script.returncode == 128 + stop
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert not list(scratch.iterdir())
    assert not (tmp_path / "out/manifest.json").exists()
