#!/usr/bin/env python3
"""The time to preview a one-line change among many applications, beside `plan` and `kubectl apply`.

    contrib/bench/preview.py STOWAGE [--count 1000]

Needs `git`, `kubectl` and the sandbox's programs on PATH, as contrib/paths.sh arranges.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import apps

RUNS = 9
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]


def run(folder: Path, *command: str) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    start, before = time.monotonic(), os.times()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return time.monotonic() - start, sum(after[2:4]) - sum(before[2:4])


def propose(repo: Path) -> None:
    """The base moves on too, so that the merge is a real one."""
    for branch, name in (("change", "app-1"), ("main", "app-2")):
        run(repo, *GIT, "checkout", "--quiet", "-B", branch, "main")
        file = repo / f"apps/{name}.json"
        file.write_text(file.read_text().replace("web:1", "web:2"))
        run(repo, *GIT, "commit", "--quiet", "--all", "--message", "Change")


def deploy_and_time_kubectl(program: str, work: Path) -> tuple[float, float]:
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    (work / "nodes.json").write_text(json.dumps({"items": [node]}))
    command = [program, "sandbox", "--snapshot", "nodes.json"]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            assert sandbox.stdout
            config = f"--kubeconfig={sandbox.stdout.readline().strip()}"
            reconcile = [program, "run", "--once", "--wait", "--repo=.", "--log-level=error"]
            run(work / "repo", *reconcile, config)
            run(work / "repo", program, "snapshot", config)
            # The same objects under other names, since the reconciler's have more labels.
            run(work, "kubectl", config, "create", "namespace", "peer")
            plain = work / "plain.json"
            plain.write_text(plain.read_text().replace('"default"', '"peer"'))
            apply = ["kubectl", config, "apply", "--server-side", "--filename=plain.json"]
            return min([run(work, *apply) for _ in range(3)][1:])
        finally:
            sandbox.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stowage", type=Path, help="a release build")
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()
    program = str(args.stowage.resolve())
    with tempfile.TemporaryDirectory() as folder:
        work, repo = Path(folder), Path(folder) / "repo"
        apps.make(work, args.count)
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Add applications"]):
            run(repo, *GIT, *step)
        propose(repo)
        times = {"kubectl apply --server-side": deploy_and_time_kubectl(program, work)}
        commands = {"plan": ["plan"], "preview": ["preview", "--head=change"]}
        shown = subprocess.check_output([program, *commands["preview"]], cwd=repo, text=True)
        if "1 object changed" not in shown:
            raise SystemExit(shown)
        rounds = [[run(repo, program, *it) for it in commands.values()] for _ in range(RUNS)]
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
            clock, processor = (statistics.median(column) for column in zip(*runs, strict=True))
            times[f"stowage {name}"] = (clock, processor)
    print("| Command | Time | Processor time | The preview's time is this share |")
    print("|---|---|---|---|")
    for name, (clock, processor) in times.items():
        share = times["stowage preview"][0] / clock
        print(f"| `{name}` | {clock:.2f} s | {processor:.2f} s | {share:.3g} |")


if __name__ == "__main__":
    main()
