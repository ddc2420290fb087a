#!/usr/bin/env python3
"""Runs Stowage and its peers on the problems of fleet.py, and prints the table of docs/benchmark.md.

    placement.py target/release/stowage [--sizes medium large] [--seeds 1 2] [--seconds 60]

Needs GNU time, STOWAGE_TRACE (see fleet.py), and highspy and ortools unless --seconds is 0.
"""

import argparse
import dataclasses
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fleet

COPIES = 10


@dataclasses.dataclass
class Result:
    plan: bytes
    seconds: float
    megabytes: float


def run(stowage: Path, folder: str) -> Result:
    """Through GNU time, since a child of this process would count this process's memory too."""
    start = time.monotonic()
    done = subprocess.run(
        ["time", "--format=%M", stowage, "plan", folder, "-o", "json"],
        capture_output=True,
        check=False,
    )
    if done.returncode:
        sys.exit(done.stderr.decode())
    return Result(done.stdout, time.monotonic() - start, int(done.stderr.split()[-1]) * 1024 / 1e6)


def measure(
    stowage: Path, nodes: list[fleet.Node], works: list[fleet.Workload]
) -> tuple[float, Result]:
    """The judged cost, and the slower of two runs, which must print the same."""
    with tempfile.TemporaryDirectory() as folder:
        fleet.make(Path(folder), nodes, works)
        first, second = run(stowage, folder), run(stowage, folder)
    if first.plan != second.plan:
        sys.exit("two runs gave different plans")
    cost = fleet.cost(nodes, works, fleet.placements(json.loads(first.plan)))
    return cost, max(first, second, key=lambda result: result.seconds)


def peers(size: str, seed: int, seconds: float) -> list[float | None]:
    """HiGHS, CP-SAT and the bound. CP-SAT has both cores to itself; the others use one each."""

    def peer(method: str) -> float | None:
        flags = ["--size", size, "--seed", str(seed), "--seconds", str(seconds)]
        script = Path(__file__).with_name("peers.py")
        line = subprocess.check_output([sys.executable, script, method, *flags], text=True)
        figure = re.search(r": ([\d.]+) in", line)
        return float(figure[1]) if figure else None

    if not seconds:
        return [None, None, None]
    with ThreadPoolExecutor(2) as pool:
        highs, bound = pool.map(peer, ["highs", "bound"])
    return [highs, peer("cpsat"), bound]


def row(stowage: Path, size: str, seed: int, seconds: float) -> list[str]:
    cost, result = measure(stowage, *fleet.problem(size, seed))
    plan = json.loads(result.plan)
    others = [
        f"{other:.1f} ({cost / other - 1:+.2%})" if other else "none"
        for other in peers(size, seed, seconds)
    ]
    gap = "optimal" if plan["status"] == "optimal" else f"{plan['gap']:.2%}"
    usage = [f"{result.seconds:.2f} s", f"{result.megabytes:.0f} MB"]
    return [f"{size} {seed}", f"{cost:.1f}", gap, *usage, *others]


def growth(stowage: Path, seed: int) -> str:
    nodes, works = fleet.problem("large", seed)
    copies = range(COPIES)
    many_nodes = [dataclasses.replace(n, name=f"{n.name}-{i}") for i in copies for n in nodes]
    many_works = [
        dataclasses.replace(w, app=f"{w.app}-{i}", name=f"{w.name}-{i}")
        for i in copies
        for w in works
    ]
    (cost, one), (many_cost, many) = (
        measure(stowage, nodes, works),
        measure(stowage, many_nodes, many_works),
    )
    return (
        f"{COPIES} copies of large {seed}: {many.seconds / one.seconds:.1f} times the time, "
        f"{many.megabytes / one.megabytes:.1f} times the memory, "
        f"{many_cost / cost:.3f} times the cost"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stowage", type=Path)
    parser.add_argument("--sizes", nargs="*", choices=fleet.SIZES, default=list(fleet.SIZES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--seconds", type=float, default=60, help="for each peer; 0 runs none")
    parser.add_argument("--no-copies", action="store_true", help="skip the tenfold fleet")
    args = parser.parse_args()
    if not (fleet.TRACE / "nodes.csv").exists():
        sys.exit("skipped: STOWAGE_TRACE names no folder with nodes.csv and pods.csv")
    print("| Fleet, seed | Cost | Own gap | Time | Memory | HiGHS | CP-SAT | Bound |")
    print("|---" * 8 + "|")
    for size in args.sizes:
        for seed in args.seeds:
            print("|", " | ".join(row(args.stowage, size, seed, args.seconds)), "|", flush=True)
    for seed in [] if args.no_copies else args.seeds:
        print(growth(args.stowage, seed), flush=True)


if __name__ == "__main__":
    main()
