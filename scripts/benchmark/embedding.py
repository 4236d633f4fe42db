"""What `--embed` adds to its model, and how the search for similar embeddings grows."""

import json
import math
import statistics
import sys
import time

import numpy as np

from scripts.benchmark import checking
from scripts.benchmark.bench import HERE, OURS, Bench, Figure, Row
from scripts.benchmark.deduplicating import distinct
from scripts.benchmark.racing import Contender, Run, race
from shardwright import Settings, open_dataset
from transforms_lib.selection.similarity import Search, distinct_pairs, sketches_of, unit_vectors

_MODELS = {"facebook/dinov2-small": 800, "timm/resnet18.a1_in1k": 2_000}  # with the number of photographs
# The dimensions and the usual cosine of two photographs, as those models have them.
_KINDS = {"like DINOv2's": (384, 0.04), "like a ResNet's": (512, 0.45)}
_TOPICS, _COPIED, _JUDGED = 1_000, 20, 10_000


def embed(bench: Bench) -> Row:
    """convert --embed, against the model alone on tensors that are ready: DINOv2 and a ResNet-18"""
    runs, figures = dict[str, Run](), []
    for name, count in _MODELS.items():
        source, output = distinct(bench, bench.count(count)), bench.work / "out/embed"
        ours = [sys.executable, "-m", OURS, "convert", source, output, f"--embed=hf:{name}", "--format=webdataset"]
        peer = [sys.executable, "-P", HERE / "embedding_peer.py", name, source, Settings.batch_size]
        short = name.partition("/")[2]
        runs |= race({f"--embed {short}": Contender(ours, output), f"{short} alone": Contender(peer)}, bench.rounds)
        embedding, alone = list(runs.values())[-2:]
        theirs, dataset = json.loads(alone.stdout), open_dataset(output)
        checking.require(len(dataset) == theirs["images"], "other images")
        own = dataset.get(theirs["file_name"]).fields["embedding"]
        checking.require(np.allclose(own, theirs["embedding"], atol=0.05), "another embedding")
        figures.append(Figure(f"times as long as {short} alone", embedding.seconds / alone.seconds, at_most=1.25))
    return Row(runs, figures)


def similar(bench: Bench) -> Row:
    """The search of --dedupe embedding in one process, on 10,000 and 100,000 drawn vectors with 5% of copies"""
    figures = []
    for kind, (dimensions, usual) in _KINDS.items():
        seconds = []
        for count in (bench.count(10_000), bench.count(100_000)):
            vectors = _drawn(count, dimensions, usual)
            searches = [_search(vectors) for _ in range(bench.rounds)]
            seconds.append(statistics.median(each[0] for each in searches))
        _, found, compared = searches[0]
        expected = _brute_force(vectors)
        name = f"{kind}: 100,000 over 10,000, in {seconds[1]:.1f} and {seconds[0]:.1f} s"
        figures += [
            Figure(name, seconds[1] / seconds[0], at_most=15),
            Figure(f"{kind}: share of brute force's pairs found", len(expected & found) / len(expected), 0.99),
            Figure(f"{kind}: percentage of all pairs compared", 100 * compared / math.comb(count, 2)),
        ]
    return Row({}, figures)


def _drawn(count: int, dimensions: int, usual: float) -> np.ndarray:
    """Each leans towards one of some topics. The last are copies, from just under the threshold up."""
    rng, copies = np.random.default_rng(0), count // _COPIED

    def directions(number: int) -> np.ndarray:
        return unit_vectors(rng.normal(size=(number, dimensions)))

    def blend(ones: np.ndarray, others: np.ndarray, share: np.ndarray | float) -> np.ndarray:
        return unit_vectors(ones * np.sqrt(share) + others * np.sqrt(1 - share))

    topics = directions(_TOPICS)[rng.integers(_TOPICS, size=count)]
    vectors = blend(directions(1), blend(topics, directions(count), rng.uniform(0.1, 0.7, (count, 1))), usual)
    cosines = rng.uniform(Settings.similarity - 0.02, 1, (copies, 1))
    vectors[count - copies :] = blend(vectors[:copies], directions(copies), cosines**2)
    return vectors.astype(np.float32)


def _search(vectors: np.ndarray) -> tuple[float, set[tuple[int, ...]], int]:
    """The seconds, the pairs, and the number of sketches that were compared."""
    start, search = time.perf_counter(), Search.of(Settings.similarity)
    sketches = np.vstack([sketches_of(part) for part in np.array_split(vectors, 1 + len(vectors) // 1000)])
    found, compared = zip(*(search.candidates(share, sketches) for share in search.shares), strict=True)
    pairs = distinct_pairs(list(found))
    pairs = pairs[search.are_alike(vectors, pairs)]
    return time.perf_counter() - start, set(map(tuple, pairs.tolist())), sum(compared)


def _brute_force(vectors: np.ndarray) -> set[tuple[int, ...]]:
    """The pairs of the last vectors with any before them."""
    pairs = set[tuple[int, ...]]()
    for first in range(max(0, len(vectors) - _JUDGED), len(vectors), 500):
        alike = np.argwhere(vectors[first : first + 500] @ vectors.T >= Settings.similarity).tolist()
        pairs |= {(first + row, other) for row, other in alike if other < first + row}
    return pairs
