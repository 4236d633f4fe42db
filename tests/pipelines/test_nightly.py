import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.making import numbered_coco
from transforms_lib import open_dataset


@pytest.mark.slow
def test_the_cron_example_over_two_nights(tmp_path):
    def night(day, images):
        command = [Path(__file__).parents[2] / "examples/nightly.sh", numbered_coco(tmp_path / "my photos", images)]
        environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "TODAY": day}
        return subprocess.run(
            [*command, tmp_path / "shards"], env=environment, capture_output=True, text=True, check=True
        )

    assert "this is a full run" in night("2026-01-31", 5).stderr
    assert "2 shards written and 2 reused" in night("2026-02-02", 6).stdout
    assert len(open_dataset(tmp_path / "shards/latest")) == 6
