import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from gcp_storage_emulator.server import create_server
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    """An environment with stub credentials, in which a request to any other host goes to a closed port."""
    credentials = tmp_path_factory.mktemp("credentials") / "stub.json"
    stubs = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), "stub")
    # A token that never expires is never refreshed.
    credentials.write_text(json.dumps(stubs | {"type": "authorized_user", "expiry": "2999-01-01T00:00:00Z"}))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1"}
        yield {
            **os.environ,
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "NO_GCE_CHECK": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "stub",
            "AWS_SECRET_ACCESS_KEY": "stub",
            "GOOGLE_APPLICATION_CREDENTIALS": str(credentials),
            "GOOGLE_CLOUD_PROJECT": "stub-project",
        }


@pytest.fixture(scope="session")
def run(offline, tmp_path_factory):
    """Runs a command outside the checkout, and checks its exit code."""
    folder = tmp_path_factory.mktemp("cwd")

    def run(*command, env=None, exit_code=0):
        done = subprocess.run(
            command, env=offline | (env or {}), cwd=folder, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == exit_code, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def checksums():
    def checksums(dataset):
        files = {path.relative_to(dataset): path for path in dataset.rglob("*") if path.is_file()}
        return {
            str(name): hashlib.sha256(path.read_bytes()).hexdigest()
            for name, path in files.items()
            if name.parts[0] != ".shardwright"
        }

    return checksums


@pytest.fixture(scope="session")
def evaluation(data):
    """The arguments of `evaluate` for real YOLO outputs, less --out."""
    yolo = data / "yolo"
    return [
        *("evaluate", yolo / "coco/heads", "--truth", yolo / "coco/instances.json"),
        *("--cfg", yolo / "models/yolo-fastest-1.1-xl.cfg"),
        *("--resize", "letterbox", "--size", "320", "--round", "nearest"),
    ]


@pytest.fixture(scope="session")
def prediction(data, converted, tmp_path_factory):
    """A real model, a dataset of 16 photographs, and the detections.json of a local run."""
    from shardwright import predict

    model, out = data / "yolo/models/yolo-fastest-1.1-xl-v8layout.onnx", tmp_path_factory.mktemp("predicted")
    dataset = converted(data / "yolo/yolox/instances.json", images=data / "coco/val2017", format="webdataset")
    assert predict(model, dataset=dataset, out=out, device="cpu")["detections"] > 1000
    return model, dataset, (out / "detections.json").read_bytes()


class FakeDataflow:
    """A storage emulator, and a job service that accepts jobs and never runs them."""

    def __init__(self, storage_url, service_url, jobs):
        self.jobs = jobs
        self.env = {"STORAGE_EMULATOR_HOST": storage_url}
        self.required_options = [
            *("--runner=DataflowRunner", "--project=stub-project", "--region=us-central1"),
            "--temp_location=gs://bucket/temp",
        ]
        # With an endpoint on localhost Beam skips its checks, which would fill in the staging location.
        stand_in = [f"--dataflow_endpoint={service_url}", "--staging_location=gs://bucket/staging"]
        unlisted = ["--experiments=disable_logging_submission_environment"]  # or each job runs `pip freeze`
        self.options = self.required_options + stand_in + unlisted
        client = storage.Client("stub-project", AnonymousCredentials(), client_options={"api_endpoint": storage_url})
        self.bucket = client.bucket("bucket")

    def upload(self, path):
        """The URL of a copy of a file or a folder."""
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            self.bucket.blob(f"input/{file.relative_to(path.parent)}").upload_from_filename(file)
        return f"gs://bucket/input/{path.name}"

    def uploaded(self, arguments):
        return [self.upload(item) if isinstance(item, Path) else item for item in arguments]

    def fetch(self, prefix, folder):
        """A local copy of a folder of the bucket."""
        for blob in self.bucket.list_blobs(prefix=f"{prefix}/"):
            file = folder / blob.name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(blob.download_as_bytes())
        return folder / prefix

    def take_staged(self, folder):
        """The wheel and the graph of the job that was last submitted."""
        staged = self.download(".whl", folder), self.download("pipeline.pb", folder)
        for blob in self.bucket.list_blobs(prefix="staging/"):
            blob.delete()
        return staged

    def download(self, suffix, folder):
        [blob] = (blob for blob in self.bucket.list_blobs() if blob.name.endswith(suffix))
        file = folder / Path(blob.name).name
        file.write_bytes(blob.download_as_bytes())
        return file


def job_service(jobs):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": "job-1", "currentState": "JOB_STATE_RUNNING"}).encode())

    return HTTPServer(("127.0.0.1", 0), Handler)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def dataflow():
    jobs, port = [], free_port()
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"), job_service(jobs) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        yield FakeDataflow(f"http://127.0.0.1:{port}", f"http://localhost:{service.server_port}", jobs)
        service.shutdown()
