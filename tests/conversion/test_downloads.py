"""Downloading: the guard on addresses, the limits, and what each kind of answer comes to."""

import base64
import email.utils
import gzip
import hashlib
import ipaddress
import socket
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import Settings
from tests.web import photograph, serving
from transforms_lib.conversion.fetch import addresses, client, hosts, responses


def download(*urls, **settings):
    ended = dict(filter(None, client.download(urls, Settings.of(**{"allow_private": True, **settings}))))
    return [ended[place] for place in range(len(urls))]


def summary(failure):
    return failure.reason, failure.status, failure.may_pass


NOT_PUBLIC = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192
168.63.129.16 224.0.0.1 255.255.255.255 198.18.0.1 :: ::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff0e::1 ::10.0.0.1
64:ff9b:1::1 2001:0:4136:e378:8000:63bf:3fff:fdd2 2130706433 0x7f.1 localhost"""


def test_only_public_addresses_are_public():
    assert [text for text in NOT_PUBLIC.split() if addresses.is_public(text)] == []
    assert all(map(addresses.is_public, ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1"]))


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_the_same_inside_an_ipv6_one(address):
    wrapped = f"::ffff:{address}", f"64:ff9b::{address}", ipaddress.IPv6Address(0x2002 << 112 | int(address) << 80)
    assert {addresses.is_public(str(each)) for each in wrapped} == {addresses.is_public(str(address))}


def test_no_spelling_or_name_reaches_a_private_address(web, dns):
    dns.update({"inside.test": "127.0.0.1", "localhost": "127.0.0.1"})
    outcomes = download(*(web.url("1.jpg", host) for host in (None, *dns)), allow_private=False)
    assert {summary(each) for each in outcomes} == {("private_address", None, False)}
    odd = download(
        *(web.url("1.jpg", host) for host in ("2130706433", "127.1", "[::ffff:127.0.0.1]")), allow_private=False
    )
    assert all(isinstance(each, responses.Failure) for each in odd)
    assert not web.requests


def test_nor_does_a_redirect(web, dns, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.2")
    dns.update({"outside.test": "127.0.0.2", "inside.test": "127.0.0.1"})
    with serving("127.0.0.2") as public:
        targets = {"a": web.url("1.jpg"), "b": web.url("1.jpg", "inside.test"), "c": "/3.jpg"}
        public.answers = {name: [(302, {"Location": target})] for name, target in targets.items()}
        *refused, image = download(*(public.url(name, "outside.test") for name in targets), allow_private=False)
    assert [each.reason for each in refused] == ["private_address"] * 2
    assert image == photograph(3)
    assert not web.requests


def test_a_url_never_reaches_a_file(web, tmp_path):
    (file := tmp_path / "1.jpg").write_bytes(photograph(1))
    web.answers["on"] = [(302, {"Location": file.as_uri()})]
    urls = (
        file.as_uri(),
        str(file),
        "s3://bucket/1.jpg",
        "http:///1.jpg",
        "http://[",
        "http://a.test:99999/",
        web.url("on"),
    )
    assert {each.reason for each in download(*urls)} == {"bad_url"}


def trickle(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    for _ in range(100):
        handler.wfile.write(b"x")
        time.sleep(0.05)


def breaks_off(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5000\r\n\r\n" + photograph(1)[:300])
    handler.close_connection = True


def test_each_failure_has_its_status_and_only_those_that_may_pass_are_retried(web, monkeypatch):
    monkeypatch.setattr(client, "MOST_BYTES", 2 << 20)
    cases = {
        "gone": (404, ("dead_link", 404, False), 1),
        "forbidden": (403, ("dead_link", 403, False), 1),
        "busy": (503, ("fetch_failed", 503, True), 3),
        "tomorrow": ((429, {"Retry-After": 86400}), ("fetch_failed", 429, True), 1),
        "loop": ((301, {"Location": "/loop"}), ("dead_link", 301, False), 11),
        "cut": (breaks_off, ("fetch_failed", 200, True), 3),
        "huge": ((200, {"Content-Length": 1 << 40}), ("download_too_large", 200, False), 1),
        "bomb": (
            (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(9 << 20))),
            ("download_too_large", 200, False),
            1,
        ),
        "noai": ((200, {"X-Robots-Tag": "noai"}, photograph(1)), ("opted_out", 200, False), 1),
    }
    web.answers = {name: [answer] for name, (answer, _, _) in cases.items()}
    outcomes = download(*map(web.url, cases))
    assert list(map(summary, outcomes)) == [expected for _, expected, _ in cases.values()]
    assert web.asked == {name: requests for name, (_, _, requests) in cases.items()}


def test_faults_of_the_network_may_pass(web):
    web.answers["slow"] = [trickle]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = web.url("slow"), "http://unknown.test/1.jpg", f"http://127.0.0.1:{closed.getsockname()[1]}/"
        outcomes = download(*urls, timeout=0.5, retries=0)
    assert [(each.reason, each.may_pass) for each in outcomes] == [("fetch_failed", True)] * 3
    assert "over 0.5 seconds" in outcomes[0].detail


def test_a_host_that_asks_for_a_pause_gets_one(web):
    web.answers = {"0.jpg": [(429, {"Retry-After": 1}), photograph(0)]}
    assert download(web.url("0.jpg"), web.url("1.jpg"), per_host=1) == [photograph(0), photograph(1)]
    first, *later = [at for _, at in web.requests]
    assert len(later) == 2
    assert min(later) - first >= 1


def test_a_host_that_is_down_is_given_up(web, monkeypatch):
    monkeypatch.setattr(hosts, "_SILENCE", 0)
    web.answers = {str(number): [500] for number in range(120)}
    assert all(each.may_pass for each in download(*map(web.url, web.answers), per_host=2, retries=0))
    assert len(web.requests) < 80


def test_waiting_for_a_turn_uses_up_no_time(web):
    web.delay = 0.1
    assert download(*(web.url(f"{n}.jpg") for n in range(30)), per_host=2, timeout=1, retries=0) == list(
        map(photograph, range(30))
    )
    assert web.most_under_way == 2


def test_a_url_is_sent_as_it_is_spelt_or_else_quoted(web):
    web.answers = {"a%2Fb%7E.jpg?sig=x%3D%2B": [photograph(1)], "caf%C3%A9%20x.jpg": [photograph(2)]}
    assert download(web.url("a%2Fb%7E.jpg?sig=x%3D%2B"), web.url("café x.jpg")) == [photograph(1), photograph(2)]


@pytest.mark.parametrize(
    ("headers", "rule"),
    [
        (["nofollow", "NoImageAI"], "noimageai"),
        (["max-image-preview: none, noai"], "noai"),
        (["max-image-preview: none"], None),
        (["unavailable_after: Friday, 25 Jun 2100 15:00:00 PST, noindex"], "noindex"),
        (["googlebot: nofollow, noindex"], None),
        (["googlebot: noindex", "shardwright: noimageindex"], "noimageindex"),
    ],
)
def test_opt_outs(headers, rule):
    assert responses.opt_out_in(headers) == rule


def test_retry_after_is_seconds_or_a_date():
    assert responses.seconds_to_wait(email.utils.formatdate(time.time() + 500, usegmt=True)) == pytest.approx(
        500, abs=60
    )
    assert [responses.seconds_to_wait(text) for text in ("7", "-1", "", "soon", "nan")] == [7, 0, 0, 0, 0]


@given(st.binary(), st.sampled_from(["md5", "sha1", "sha256", "sha512"]))
def test_a_checksum_in_any_usual_spelling(content, name):
    digest = hashlib.new(name, content).digest()
    for stated in (digest.hex(), digest.hex().upper(), f"{name}:{digest.hex()}", base64.b64encode(digest).decode()):
        assert responses.has_checksum(content, stated)
        assert not responses.has_checksum(content + b"x", stated)
