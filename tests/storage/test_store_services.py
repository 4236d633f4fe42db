"""What S3 and GCS do, by their manuals, that their stand-ins do not. The proxy adds it."""

import base64
import gzip
import hashlib
import http.client
import itertools
import json
import random
import ssl
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
import requests
import tenacity
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from shardwright import StorageError, convert, verify
from tests.making import Result, numbered_coco, shard_checksums
from tests.stores import s3_error
from transforms_lib import storage
from transforms_lib.storage import s3_reader
from transforms_lib.storage.folders import subfolders
from transforms_lib.storage.prefetch import read_contents

SETTINGS = {"resize": "letterbox", "size": 32, "shards": 1, "workers": 1}
on_gcs = pytest.mark.parametrize("bucket", ["gs"], indirect=True)
on_s3 = pytest.mark.parametrize("bucket", ["s3"], indirect=True)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(storage.base, "_WAIT", tenacity.wait_none())


@pytest.fixture
def source(tmp_path):
    return numbered_coco(tmp_path / "source", 4)


def upload(source, folder, pack=bytes):
    for file in source.iterdir():
        storage.write(f"{folder}/{file.name}", pack(file.read_bytes()))
    return folder


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def test_a_stamp_is_the_checksum_that_stored_receipts_hold(bucket):
    storage.write(f"{bucket}/a", b"abc")
    stamp = md5(b"abc") if bucket.startswith("gs") else f'"{hashlib.md5(b"abc").hexdigest()}"'
    assert storage.walk(bucket) == [storage.stat(f"{bucket}/a")] == [storage.File(f"{bucket}/a", 3, stamp)]


@on_gcs
def test_customer_managed_keys_hide_the_checksums_of_a_listing(source, bucket, proxy):
    def without_checksums(request, status, headers, content):
        if request.command == "GET" and "/o?" in request.path:
            listing = json.loads(content)
            for item in listing["items"]:
                del item["md5Hash"], item["crc32c"]
            content = json.dumps(listing).encode()
        return status, headers, content

    proxy.amend = without_checksums
    folder, out = upload(source, f"{bucket}/source"), f"{bucket}/out"

    first = convert(folder, out, **SETTINGS)

    assert verify(out)["ok"]
    assert convert(folder, out, **SETTINGS)["shards_written"] == 0
    before = storage.listing(folder)["2.jpg"]
    storage.write(before.path, storage.read(before.path)[::-1])
    assert storage.listing(folder)["2.jpg"] != before
    assert shard_checksums(first) == shard_checksums(Result(source, **SETTINGS).summary)


def gzip_encoded(folder, ranges="of the stored bytes"):
    """Gives all that is in a folder `Content-Encoding: gzip`, as `gcloud storage cp --gzip-local-all` does."""

    def amend(request, status, headers, content):
        if request.command != "GET" or status >= 400:
            return status, headers, content
        if "alt=media" not in request.path:
            answer = json.loads(content)
            for item in answer.get("items", [answer]):
                if f"/{folder}/" in item["name"]:
                    item["contentEncoding"] = "gzip"
            return status, headers, json.dumps(answer).encode()
        if f"/{folder}/" not in urllib.parse.unquote(request.path):
            return status, headers, content
        stored = {"x-goog-stored-content-encoding": "gzip"}
        if "Range" in request.headers and ranges == "ignored":
            return 200, stored, gzip.decompress(request.server.ask("GET", request.path)[2])
        if "Range" in request.headers and not content:
            return 416, {}, b""
        return status, headers | stored | {"Content-Encoding": "gzip"}, content

    return amend


@on_gcs
@pytest.mark.parametrize("ranges", ["of the stored bytes", "ignored"])
def test_a_gzip_encoded_object_reads_as_the_file_that_was_uploaded(bucket, proxy, ranges):
    proxy.amend, path, rng = gzip_encoded("packed", ranges), f"{bucket}/packed/labels.csv", random.Random(0)
    for lines in (3000, 2000):  # the second replaces the first
        text = "".join(f"{number}.jpg,{lines}\n" for number in range(lines)).encode()
        storage.write(path, gzip.compress(text))

        assert storage.stat(path).size == storage.walk(bucket)[0].size == len(text)
        assert storage.read(path) == b"".join(storage.blocks(path, 9000)) == text
        for start in (0, 5, len(text) - 1, len(text), *rng.sample(range(len(text)), 3)):
            assert storage.read(path, start, 100) == text[start : start + 100]
            assert storage.read(path, start) == text[start:]


@on_gcs
def test_a_gzip_encoded_source_gives_the_local_bytes(source, bucket, proxy):
    proxy.amend = gzip_encoded("packed")
    folder = upload(source, f"{bucket}/packed", gzip.compress)
    storage.write(f"{folder}/notes.log", b"said to be gzip, and never read")

    summary = convert(folder, f"{bucket}/out", **SETTINGS)

    assert shard_checksums(summary) == shard_checksums(Result(source, **SETTINGS).summary)
    stored = gzip.compress((source / "1.jpg").read_bytes())
    assert storage.listing(folder)["1.jpg"].size == len(stored)  # as in the fingerprints of the release
    with pytest.raises(StorageError, match=r"notes\.log.*gzip"):
        storage.read(f"{folder}/notes.log")


@on_gcs
def test_each_piece_of_an_upload_has_time_enough_on_a_slow_line(bucket, monkeypatch):
    speeds, send = [], requests.Session.send

    def spy(session, request, **options):
        speeds.append(8 * len(request.body or b"") / options["timeout"])
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", spy)
    for data in (random.Random(0).randbytes(size << 20) for size in (8, 20)):  # in one request, and in pieces
        storage.write(f"{bucket}/shard", data)
        assert storage.stat(f"{bucket}/shard").stamp == md5(data)
    assert 0 < max(speeds) < 500_000


def test_sixteen_threads_share_one_client_and_keep_their_connections(bucket, proxy):
    storage.write(f"{bucket}/a", b"a")
    storage.stores._connect.cache_clear()
    storage.read(f"{bucket}/a")  # which shows the shortcut its way
    together, ports = threading.Barrier(16), set()

    def all_at_once(request, *answer):
        if "/folder" in urllib.parse.unquote(request.path):
            ports.add(request.client_address[1])
            together.wait(60)
        return answer

    proxy.amend = all_at_once
    with ThreadPoolExecutor(16) as threads:
        for _ in range(2):
            assert list(threads.map(storage.read, [f"{bucket}/a"] * 16)) == [b"a"] * 16

    assert storage.stores._connect.cache_info().misses == 1
    assert len(ports) == 16


@on_s3
@pytest.mark.parametrize("code", ["RequestTimeout", "IncompleteBody", "BadDigest", "InvalidArgument"])
def test_a_400_is_retried_only_if_the_line_caused_it(bucket, proxy, code):
    proxy.fault = lambda method, path: None if proxy.faults else (400, code)
    if code == "InvalidArgument":
        with pytest.raises(StorageError, match=code):
            storage.write(f"{bucket}/a", b"whole")
    else:
        storage.write(f"{bucket}/a", b"whole")
        assert storage.read(f"{bucket}/a") == b"whole"


@on_s3
def test_another_provider_gets_content_md5_and_none_of_the_newer_checksums(bucket, proxy, monkeypatch):
    def strict(request, *answer):
        if any("checksum" in name.lower() for name in request.headers):
            return s3_error(400, "InvalidArgument")
        if request.command == "PUT" and request.body and request.headers["Content-MD5"] != md5(request.body):
            return s3_error(400, "InvalidDigest")
        return answer

    proxy.amend, large = strict, random.Random(0).randbytes(9 << 20)
    storage.write(f"{bucket}/small", b"small")
    monkeypatch.setattr("transforms_lib.storage.s3._SINGLE_REQUEST_LIMIT", 1 << 20)
    storage.write(f"{bucket}/large", large)

    for name, data in (("small", b"small"), ("large", large)):
        storage.copy(f"{bucket}/{name}", f"{bucket}/copy")
        assert storage.read(f"{bucket}/copy") == data
    assert any("partNumber=2" in path for _, path in proxy.requests)


@on_s3
def test_amazon_still_gets_its_own_checksum(bucket, proxy, monkeypatch):
    """The stand-in is taken for Amazon, so that no request can go there."""
    from transforms_lib.storage import s3

    assert s3._is_amazon("https://s3.cn-north-1.amazonaws.com.cn") and s3._is_amazon("https://s3.amazonaws.com")
    assert not s3._is_amazon("https://account.r2.cloudflarestorage.com")
    monkeypatch.setattr(s3, "_is_amazon", lambda endpoint: True)
    sent = []
    proxy.amend = lambda request, *answer: sent.append(request.headers) or answer

    storage.write(f"{bucket}/a", b"a")

    assert "x-amz-checksum-crc32" in sent[0] and "Content-MD5" not in sent[0]


@pytest.fixture
def forget_credentials(bucket, store_servers, monkeypatch, tmp_path):
    def forget():
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "PROFILE", "WEB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(f"AWS_{name}", raising=False)
        for name in ("RELATIVE", "FULL"):
            monkeypatch.delenv(f"AWS_CONTAINER_CREDENTIALS_{name}_URI", raising=False)
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"):
            monkeypatch.setenv(name, str(tmp_path / "absent"))
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", store_servers["gs"].url)
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")  # with which the client would want no credentials
        storage.stores._connect.cache_clear()

    return forget


def test_a_public_bucket_is_read_with_no_credentials(source, bucket, proxy, forget_credentials, tmp_path):
    folder = upload(source, f"{bucket}/source")
    if bucket.startswith("s3"):
        name = bucket.split("/")[2]
        public = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{name}/*"}
        assert proxy.ask("PUT", f"/{name}?policy", json.dumps({"Statement": [public]}))[0] < 300
    forget_credentials()
    signatures = set()
    proxy.amend = lambda request, *answer: signatures.add(request.headers["Authorization"]) or answer

    summary = convert(folder, tmp_path / "out", **SETTINGS)

    assert signatures == {None}
    assert shard_checksums(summary) == shard_checksums(Result(source, **SETTINGS).summary)


def test_a_private_bucket_says_that_no_credentials_were_found(bucket, proxy, forget_credentials):
    forget_credentials()
    proxy.fault = lambda method, path: 403 if bucket.startswith("s3") else 401
    for action in (storage.stat, storage.read, storage.walk, lambda path: storage.write(path, b"")):
        with pytest.raises(StorageError, match="No credentials were found"):
            action(f"{bucket}/a")


@on_gcs
def test_credentials_that_are_named_and_missing_are_an_error(bucket, forget_credentials, monkeypatch, tmp_path):
    forget_credentials()
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(StorageError, match=r"key\.json"):
        storage.walk(bucket)


def test_a_requester_pays_only_once_they_have_agreed_to(bucket, proxy, monkeypatch):
    def requester_pays(request, *answer):
        if request.headers["x-amz-request-payer"] == "requester" or "userProject=mine" in request.path:
            return answer
        refusal = {"error": {"message": "Bucket is a requester pays bucket but no user project provided."}}
        return s3_error(403, "AccessDenied") if on_amazon else (400, {}, json.dumps(refusal).encode())

    on_amazon, proxy.amend = bucket.startswith("s3"), requester_pays
    variable, value = ("AWS_REQUEST_PAYER", "requester") if on_amazon else ("GS_USER_PROJECT", "mine")
    with pytest.raises(StorageError, match=variable):
        storage.walk(bucket)

    monkeypatch.setenv(variable, value)
    storage.stores._connect.cache_clear()
    storage.write(f"{bucket}/a", b"paid for")
    storage.copy(f"{bucket}/a", f"{bucket}/b")
    storage.delete(f"{bucket}/a")
    assert storage.walk(bucket) == [storage.stat(f"{bucket}/b")]
    assert storage.read(f"{bucket}/b") == b"paid for"


@on_s3
def test_credentials_that_came_late_are_used(bucket, proxy, monkeypatch):
    storage.write(f"{bucket}/a", b"abc")
    real, lookups = boto3.session.Session.get_credentials, itertools.count()
    monkeypatch.setattr(boto3.session.Session, "get_credentials", lambda self: real(self) if next(lookups) else None)
    proxy.amend = lambda request, *answer: (
        answer if "Authorization" in request.headers else s3_error(403, "AccessDenied")
    )
    storage.stores._connect.cache_clear()

    assert storage.read(f"{bucket}/a") == b"abc"


@on_s3
def test_a_part_of_a_large_copy_is_retried_by_itself(bucket, proxy):
    content = random.Random(0).randbytes(17 << 20)
    storage.write(f"{bucket}/a", content)
    tried = set()

    def slow_down_each_part_once(method, path):
        is_new = "partNumber" in path and path not in tried
        tried.add(path)
        return (503, "SlowDown") if is_new else None

    proxy.fault = slow_down_each_part_once
    storage.copy(f"{bucket}/a", f"{bucket}/b")

    assert proxy.faults == 3 and storage.read(f"{bucket}/b") == content


@on_s3
def test_a_tls_error_inside_a_body_is_retried(bucket, monkeypatch):
    storage.write(f"{bucket}/a", b"abc")
    real, errors = http.client.HTTPResponse.read, [ssl.SSLError("decryption failed or bad record mac")]

    def read(self, *arguments):
        if errors and threading.current_thread() is threading.main_thread():
            raise errors.pop()
        return real(self, *arguments)

    monkeypatch.setattr(http.client.HTTPResponse, "read", read)
    assert storage.read(f"{bucket}/a") == b"abc" and not errors


@on_s3
def test_a_wrong_access_key_is_named(bucket, proxy):
    proxy.fault = lambda method, path: 403 if method == "HEAD" else (403, "InvalidAccessKeyId")
    with pytest.raises(StorageError, match="InvalidAccessKeyId") as raised:
        storage.stat(f"{bucket}/a")
    assert "requester" not in str(raised.value)


@given(st.text(min_size=1), st.sampled_from([None, "token/+="]), st.sampled_from([{}, {"Range": "bytes=1-5"}]))
def test_our_signature_is_botocores(key, token, more):
    keys, path = Credentials("id", "secret", token).get_frozen_credentials(), "/" + urllib.parse.quote(key)
    query = f"list-type=2&prefix={urllib.parse.quote(key, safe='')}"
    ours = s3_reader.signed(path, query, {"host": "b.test", **more}, keys, "eu-west-1")
    request = AWSRequest(
        "GET", f"https://b.test{path}?{query}", {k: v for k, v in ours.items() if k != "Authorization"}
    )
    request.context["timestamp"], signer = ours["x-amz-date"], S3SigV4Auth(keys, "s3", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    signer._inject_signature_to_request(request, signature)
    assert ours["Authorization"] == request.headers["Authorization"]


def test_reads_take_the_shortcut_and_leave_any_fault_to_the_client(bucket, proxy):
    path, agents = f"{bucket}/a b+é%41/c", []
    storage.write(path, b"abc")
    listed = storage.walk(bucket)
    proxy.amend = lambda request, *answer: agents.append(request.headers["User-Agent"]) or answer
    assert (storage.read(path), agents) == (b"abc", [None])
    assert storage.walk(bucket) == listed == [storage.stat(path)]
    for fault in ("half", "hang up", 503, 403):
        faults = iter([fault])
        proxy.fault = lambda *_, faults=faults: next(faults, None)
        assert storage.read(path) == storage.read(path) == b"abc"
    with pytest.raises(FileNotFoundError):
        storage.read(path + "x")


def test_many_small_objects_come_in_order_despite_faults(bucket, proxy):
    storage.write(f"{bucket}/whole", b"0123456789")
    for number in range(3):
        storage.write(f"{bucket}/{number}", b"%d" % number)
    *files, whole = storage.walk(bucket)
    files += [None, storage.File(f"{bucket}/gone", 1, ""), storage.File(whole.path, 3, "", 4)]
    faults = itertools.cycle([None] * 20 + ["half", None, 503])
    proxy.fault = lambda *_: next(faults)
    assert list(read_contents(files * 25)) == [b"0", b"1", b"2", None, None, b"456"] * 25


def test_subfolders_need_no_order_of_keys(bucket, proxy):
    for name in ("b/1", "a/1", "a/2/3", "c"):
        storage.write(f"{bucket}/{name}", b"x")
    proxy.fault = lambda method, path: (400, "InvalidArgument") if "start-after" in path else None  # a directory bucket
    assert sorted(subfolders(bucket)) == ["a", "b"]
