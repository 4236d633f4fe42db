"""Converting from and to an object store, against the same on a local disk."""

import contextlib
import json
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmark import checking
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row, letterbox
from scripts.benchmark.racing import Contender, race

_MILLISECONDS = 30


@contextlib.contextmanager
def serving(folder: Path, milliseconds: int) -> Iterator[str]:
    """Gives the address of a server that takes so long over each request."""
    command = [sys.executable, "-P", str(HERE / "slow_store.py"), str(folder), str(milliseconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(next(iter(server.stdout or ())))}"
        finally:
            server.kill()


def store(bench: Bench) -> Row:
    """10,000 photographs, letterbox 256, from and to an S3 endpoint that adds 30 ms to each request"""
    source = bench.photographs(10_000)
    with serving(source, _MILLISECONDS) as endpoint:
        variables = [f"AWS_ENDPOINT_URL={endpoint}", "AWS_EC2_METADATA_DISABLED=true"]
        variables += ["AWS_ACCESS_KEY_ID=benchmark", "AWS_SECRET_ACCESS_KEY=benchmark"]
        # The shell's process id gives each round an output of its own.
        convert = ["sh", "-c", 'exec "$0" convert "$@" s3://out/$$', bench.bin("shardwright-aws") / OURS]
        remote = Contender(["env", *variables, *convert, "--json", *letterbox(256), f"s3://{source.name}"])
        runs = race({"local": bench.convert(source, "ours", *letterbox(256)), "store": remote}, bench.rounds)
        output = json.loads(runs["store"].stdout)["output"].replace("s3:/", endpoint)
        with urllib.request.urlopen(f"{output}/manifest.json") as answer:
            stored = json.load(answer)
    local = json.loads((bench.work / "out/ours/manifest.json").read_text())
    checking.require(stored["splits"] == local["splits"], "the shards have other checksums")
    return Row(runs, [Figure("time over the local one", runs["store"].seconds / runs["local"].seconds, at_most=1.3)])
