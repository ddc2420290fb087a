#!/usr/bin/env python3
"""Time and memory of the reconciler on many applications, beside `kubectl apply --server-side`.

    contrib/bench/sync.py STOWAGE [--count 1000] [--alone]

Needs GNU `time`, `git`, `kubectl` and the sandbox's programs on PATH, as contrib/paths.sh arranges.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import apps

RUNS = 5
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]


@dataclass
class Cost:
    seconds: float
    megabytes: float
    processor_seconds: float = math.nan


def measure(folder: Path, *command: str) -> Cost:
    # A child of this process would start with this process's peak.
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.monotonic()
        timed = ["time", "--format=%M %U %S", f"--output={report.name}", *command]
        subprocess.run(timed, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        kibibytes, user, system = map(float, report.read().split())
        return Cost(seconds, kibibytes * 1024 / 1e6, user + system)


def typical(costs: list[Cost]) -> Cost:
    middle = sorted(costs, key=lambda it: it.seconds)[len(costs) // 2]
    return Cost(middle.seconds, max(it.megabytes for it in costs), middle.processor_seconds)


@contextmanager
def running(folder: Path, *command: str) -> Iterator[tuple[int, Iterator[str]]]:
    """Gives the process's number, and the lines that it prints."""
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            assert process.stdout
            yield process.pid, process.stdout
        finally:
            process.terminate()
            process.communicate()


def await_line(lines: Iterator[str], text: str) -> str:
    return next(line for line in lines if text in line)


def await_quiet() -> None:
    """Until the controllers have digested what was applied, and leave the processors idle."""

    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    while True:
        before = idle_seconds()
        time.sleep(1)
        if idle_seconds() - before > 0.8 * (os.cpu_count() or 1):
            return


def pushes(program: str, repo: Path) -> Cost:
    """From the moving of the branch until a watch on the API server shows the change."""
    image = "jsonpath={.spec.template.spec.containers[0].image}{'\\n'}"
    reconcile = [program, "run", "--repo=.", "--log-level=debug"]
    watch = ["kubectl", "get", "deployment/app-1", "--watch", "--output", image]
    seconds = []
    with running(repo, *reconcile) as (reconciler, log), running(repo, *watch) as (_, images):
        await_line(log, "pass ended")
        measure(repo, *GIT, "checkout", "--quiet", "--detach")
        for version in range(1, RUNS + 1):
            file = repo / "apps/app-1.json"
            file.write_text(file.read_text().replace(f"web:{version}", f"web:{version + 1}"))
            measure(repo, *GIT, "commit", "--quiet", "--all", "--message", "Change")
            await_quiet()
            start = time.monotonic()
            subprocess.run(["git", "update-ref", "refs/heads/main", "HEAD"], cwd=repo, check=True)
            await_line(images, f"web:{version + 1}")
            seconds.append(time.monotonic() - start)
            await_line(log, "committed status")
        await_quiet()
        with Path(f"/proc/{reconciler}/status").open() as status:
            peak = await_line(status, "VmHWM")
    return Cost(statistics.median(seconds), int(peak.split()[1]) * 1024 / 1e6)


def compare(program: str, work: Path, audit: Path, alone: bool) -> dict[str, tuple[Cost, Cost]]:
    repo, plain = work / "repo", work / "plain.json"
    # The same objects in another namespace.
    measure(work, "kubectl", "create", "namespace", "peer")
    plain.write_text(plain.read_text().replace('"default"', '"peer"'))
    apply = ["kubectl", "apply", "--server-side", "--filename=plain.json"]
    once = [program, "run", "--once", "--repo=.", "--log-level=error"]

    await_quiet()
    first = measure(repo, *once)
    await_quiet()
    measure(repo, *once, "--wait")
    writes, refs = audit.read_text(), subprocess.check_output(["git", "show-ref"], cwd=repo)
    idle = typical([measure(repo, *once) for _ in range(RUNS)])
    if (audit.read_text(), subprocess.check_output(["git", "show-ref"], cwd=repo)) != (
        writes,
        refs,
    ):
        raise SystemExit("a run with nothing to do has written")
    push = pushes(program, repo)

    peer_first = peer_idle = Cost(math.nan, math.nan)
    if not alone:
        await_quiet()
        peer_first = measure(work, *apply)
        await_quiet()
        peer_idle = typical([measure(work, *apply) for _ in range(3)])
    return {
        "First sync": (first, peer_first),
        "Fresh run, nothing to do": (idle, peer_idle),
        "One-line push": (push, peer_idle),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stowage", type=Path, help="a release build")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--alone", action="store_true", help="leave kubectl out")
    args = parser.parse_args()
    program = str(args.stowage.resolve())
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        apps.make(work, args.count)
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Add applications"]):
            measure(work / "repo", *GIT, "-c", "gc.auto=0", *step)
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
        (work / "nodes.json").write_text(json.dumps({"items": [node]}))
        with running(work, program, "sandbox", "--snapshot=nodes.json") as (_, lines):
            config = next(Path(line.strip()) for line in lines if line.startswith("/"))
            os.environ["KUBECONFIG"] = str(config)
            results = compare(program, work, config.with_name("audit.log"), args.alone)
    print("| | Stowage | kubectl | Share | Stowage's peak memory | Its processor time |")
    print("|---|---|---|---|---|---|")
    for name, (own, peer) in results.items():
        times = f"{own.seconds:.3g} s | {peer.seconds:.1f} s | {own.seconds / peer.seconds:.3f}"
        print(f"| {name} | {times} | {own.megabytes:.1f} MB | {own.processor_seconds:.2f} s |")


if __name__ == "__main__":
    main()
