#!/usr/bin/env python3
"""Times how long Stowage and glpsol take to translate models, and prints the table of
docs/benchmark.md.

    translation.py target/release/stowage [--variables 100000 200000] [--runs 5]

Needs GNU time and glpsol.
"""

import argparse
import math
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def transport(variables: int) -> str:
    """Dense, with its costs in a table."""
    rng, sources = random.Random(1), range(100)
    sinks = range(variables // len(sources))
    rows = (f"s{i} " + " ".join(str(rng.randint(1, 99)) for _ in sinks) for i in sources)
    return f"""
        set I; set J; param cost {{I, J}} >= 0; var x {{I, J}} >= 0;
        minimize total: sum {{i in I, j in J}} cost[i, j] * x[i, j];
        s.t. supply {{i in I}}: sum {{j in J}} x[i, j] <= card(J);
        s.t. demand {{j in J}}: sum {{i in I}} x[i, j] >= 50;
        data;
        set I := {" ".join(f"s{i}" for i in sources)};
        set J := {" ".join(f"t{j}" for j in sinks)};
        param cost : {" ".join(f"t{j}" for j in sinks)} :=
        {chr(10).join(rows)};
        end;
    """


def assignment(variables: int) -> str:
    """Dense and binary, with computed costs and no data."""
    return f"""
        param n := {math.isqrt(variables - 1) + 1};
        param cost {{i in 1..n, j in 1..n}} := 1 + (7 * i + 13 * j) mod 31;
        var x {{1..n, 1..n}} binary;
        minimize total: sum {{i in 1..n, j in 1..n}} cost[i, j] * x[i, j];
        s.t. agent {{i in 1..n}}: sum {{j in 1..n}} x[i, j] = 1;
        s.t. task {{j in 1..n}}: sum {{i in 1..n}} x[i, j] = 1;
        end;
    """


def stock(variables: int) -> str:
    """Sparse, with a short row for every second variable."""
    return f"""
        set T := 1..{variables // 2};
        var make {{T}} >= 0, <= 40; var keep {{T}} >= 0;
        minimize total: sum {{t in T}} ((3 + t mod 5) * make[t] + 0.5 * keep[t]);
        s.t. balance {{t in T}}: (if t > 1 then keep[t - 1]) + make[t] - keep[t] = 10 + t mod 17;
        end;
    """


MODELS: list[Callable[[int], str]] = [transport, assignment, stock]


def measure(command: list[str | Path], runs: int) -> tuple[float, float]:
    """The seconds of the quickest run, and its megabytes."""

    def once() -> tuple[float, float]:
        start = time.monotonic()
        done = subprocess.run(["time", "--format=%M", *command], capture_output=True, check=True)
        return time.monotonic() - start, int(done.stderr.split()[-1]) * 1024 / 1e6

    return min(once() for _ in range(runs))


def shape(file: Path) -> list[int]:
    """The rows and columns that glpsol reads from an LP file."""
    report = subprocess.check_output(["glpsol", "--check", "--lp", file], text=True)
    return [int(n) for n in re.findall(r"Number of (?:rows|columns) += +(\d+)", report)]


def row(stowage: Path, model: Callable[[int], str], variables: int, runs: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs = (Path(folder, name) for name in ["m.mod", "ours.lp", "theirs.lp"])
        source.write_text(model(variables))
        seconds, megabytes = measure([stowage, "solve", source, "--write", ours], runs)
        writing = measure(["glpsol", "--check", "--math", source, "--wlp", theirs], runs)
        checking = measure(["glpsol", "--check", "--math", source], runs)
        # Stowage's file has one row and one column more, for the number 1.
        if [n - 1 for n in shape(ours)] != shape(theirs):
            raise SystemExit(f"the two translations of {model.__name__} differ in size")
    return [
        model.__name__,
        f"{variables:,}",
        f"{seconds:.2f} s",
        f"{writing[0] / seconds:.1f}",
        f"{checking[0] / seconds:.1f}",
        f"{megabytes:.0f} MB",
        f"{writing[1] / megabytes:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stowage", type=Path)
    parser.add_argument("--variables", nargs="+", type=int, default=[100_000, 200_000, 800_000])
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    print("| Model | Variables | Time | `glpsol` | Not writing | Memory | `glpsol` |")
    print("|---" * 7 + "|")
    for model in MODELS:
        for variables in args.variables:
            print("|", " | ".join(row(args.stowage, model, variables, args.runs)), "|", flush=True)


if __name__ == "__main__":
    main()
