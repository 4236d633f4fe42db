import math
import os
import subprocess
import sys

import psutil
import pytest

from shardwright import ShardwrightError
from transforms_lib.parallel import workers


def test_results_come_in_order_from_other_processes():
    with workers.running(2) as pool:
        assert list(pool.map(math.isqrt, [number**2 for number in range(50)])) == list(range(50))
        assert os.getpid() not in set(map(int, pool.map(os.readlink, ["/proc/self"] * 4)))


def test_work_that_kills_every_worker_fails_and_does_not_hang():
    with workers.running(2) as pool, pytest.raises(ShardwrightError, match="died twice"):
        list(pool.map(os._exit, [1]))


def test_a_bug_in_a_worker_keeps_its_traceback():
    with workers.running(2) as pool, pytest.raises(RuntimeError, match="ValueError"):
        list(pool.map(math.isqrt, [-1]))


BUSY_LAUNCHER = """
import os
from transforms_lib.parallel import process as processes, workers

def busy(_):
    print(os.getpid(), flush=True)
    while True:
        pass

with workers.running(2) as pool:
    list(pool.map(processes.Portable(busy), [0]))
"""


def test_a_busy_worker_ends_with_a_launcher_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", BUSY_LAUNCHER], stderr=subprocess.PIPE) as launcher:
        worker = psutil.Process(int(launcher.stderr.readline()))
        launcher.kill()
        try:
            launcher.communicate(timeout=30)  # the pipe closes with the last process that has it
        except subprocess.TimeoutExpired:
            worker.kill()
            raise
