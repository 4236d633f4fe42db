import os

from tests.making import Result, numbered_coco, shard_checksums
from transforms_lib.conversion.write import local
from transforms_lib.conversion.write.local import _assemble


def assemble_and_die_once(writer, heading, chunks):
    done, mark = _assemble(writer, heading, chunks), f"{writer.job.output}.died"
    if not os.path.exists(mark):
        os.mkdir(mark)
        os._exit(1)
    return done


def test_a_worker_may_die_over_a_shard_that_several_rendered(tmp_path, monkeypatch):
    source = numbered_coco(tmp_path / "source", 16)
    settings = {"shards": 1, "resize": "stretch", "size": 200, "encoding": "raw", "format": "tfrecord"}
    monkeypatch.setattr(local, "_assemble", assemble_and_die_once)

    disturbed = Result(source, tmp_path / "out", workers=2, **settings)

    assert (tmp_path / "out.died").exists()
    assert shard_checksums(disturbed.summary) == shard_checksums(Result(source, **settings).summary)
