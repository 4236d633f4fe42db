"""Race shardwright against its peers, and print the ratios. Run it with nothing else running."""

import argparse
import os
from pathlib import Path

from scripts.benchmark.bench import Bench, show
from scripts.benchmark.environments import ROOT
from scripts.benchmark.rows import ROWS


def main() -> None:
    data = os.environ.get("SHARDWRIGHT_DATA", ROOT.parent / "shared/data")
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (3)")
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes, for a trial (1)")
    parser.add_argument("--data", type=Path, default=data, help="the real samples (SHARDWRIGHT_DATA)")
    parser.add_argument("--work", type=Path, default=ROOT / ".cache/benchmark", help="about 60 GB, kept between runs")
    given = parser.parse_args()
    if unknown := set(given.rows) - ROWS.keys():
        parser.error(f"there is no row {unknown.pop()!r}; choose from {', '.join(ROWS)}")
    if not (given.data / "coco").is_dir():
        parser.error(f"{given.data} has no coco folder; give the real samples with --data")
    given.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(given.data.resolve(), given.work.resolve(), given.rounds, given.scale)
    for name in given.rows or ROWS:
        print(f"\n{name}: {ROWS[name].__doc__}" + f", at {given.scale:g} of the size" * (given.scale != 1), flush=True)
        show(ROWS[name](bench))


main()
