#!/usr/bin/env python3
"""Time in violation and cost of `stowage replay`, beside the HorizontalPodAutoscaler's algorithm.

    contrib/bench/scaling.py STOWAGE [--seeds 101 102 103] [--startup 120]

All traces are synthetic. Both sides see the same load every 15 seconds, and both are scored here,
from the replica counts that they chose.
"""

import argparse
import json
import math
import random
import re
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

STEP = 15
DAY = 86_400 // STEP
START = 1_767_225_600
CAPACITY = 100
MOST_PODS = 200
HEADROOMS = (1.0, 0.9, 0.8)
SHOWN_TARGETS = (0.6, 0.7, 0.8, 0.9)
ALL_TARGETS = [percent / 100 for percent in range(40, 101)]

Trace = list[int]


class Score(NamedTuple):
    pod_hours: float
    violated_minutes: float
    changes: float


def with_noise(levels: list[float], rng: random.Random) -> Trace:
    """A wander of 4% that lasts some minutes, and a jitter of 2%."""
    wander, trace = 0.0, []
    for level in levels:
        wander = 0.97 * wander + rng.gauss(0, 0.04 * math.sqrt(1 - 0.97**2))
        trace.append(round(level * (1 + wander + rng.gauss(0, 0.02))))
    return trace


def daily(rng: random.Random) -> Trace:
    """Five days, each with a working day, a lunch peak and an evening peak."""
    opens, lunch, evening = rng.uniform(7, 9), rng.uniform(12, 13), rng.uniform(19, 21)
    scales = [rng.uniform(0.9, 1.1) for _ in range(6)]

    def level(step: int) -> float:
        day, share = step // DAY, step % DAY / DAY
        hour = 24 * share
        working = 1 / (1 + math.exp((opens - hour) / 0.2)) / (1 + math.exp((hour - 17.5) / 0.5))
        peaks = math.exp(-(((hour - lunch) / 0.4) ** 2)) + math.exp(-(((hour - evening) / 1) ** 2))
        scale = scales[day] * (1 - share) + scales[day + 1] * share
        return scale * (400 + 1800 * working + 1200 * peaks)

    return with_noise([level(step) for step in range(5 * DAY)], rng)


def bursty(rng: random.Random) -> Trace:
    """Three days of steady load, with about one burst an hour that comes without warning."""
    levels = [rng.uniform(600, 1600)] * (3 * DAY)
    for _ in range(72):
        start, length, height = (
            rng.randrange(len(levels)),
            rng.randint(8, 80),
            rng.uniform(200, 2000),
        )
        for step in range(start, min(start + length, len(levels))):
            levels[step] += height
    return with_noise(levels, rng)


def ramping(rng: random.Random) -> Trace:
    """Three days of straight rises and falls of 10 to 90 minutes, with pauses between them."""
    levels = [1000.0]
    while len(levels) < 3 * DAY:
        last, goal, length = levels[-1], rng.uniform(400, 4000), rng.randint(40, 360)
        levels += [last + (goal - last) * step / length for step in range(1, length + 1)]
        levels += [goal] * rng.randint(0, 240)
    return with_noise(levels[: 3 * DAY], rng)


class Pods:
    """New pods are ready after `startup` steps. Those that are not ready are the first to go."""

    def __init__(self, count: int, startup: int) -> None:
        self.ready_at, self.startup = [0] * count, startup

    def ready(self, step: int) -> int:
        return sum(time <= step for time in self.ready_at)

    def scale(self, step: int, count: int) -> None:
        self.ready_at = (self.ready_at + [step + self.startup] * count)[:count]


def score(trace: Trace, counts: list[int], startup: int) -> Score:
    pods, violated = Pods(counts[0], startup), 0
    for step, (load, count) in enumerate(zip(trace, counts, strict=True)):
        pods.scale(step, count)
        violated += load > CAPACITY * pods.ready(step)
    changes = sum(before != after for before, after in pairwise(counts))
    return Score(sum(counts) * STEP / 3600, violated * STEP / 60, changes)


def autoscaler(trace: Trace, target: float, startup: int) -> Iterator[int]:
    """As Kubernetes documents it, with its defaults. It sees the true load, even past capacity."""
    count = math.ceil(trace[0] / (CAPACITY * target))
    pods = Pods(count, startup)
    recent: deque[int] = deque(maxlen=300 // STEP)
    for step, load in enumerate(trace):
        ready, needed = pods.ready(step), load / (CAPACITY * target)
        # For growth, pods that are not ready count as idle. For shrinking they do not count.
        ratio = max(1.0, needed / count) if needed > ready else needed / ready
        recent.append(count if abs(ratio - 1) <= 0.1 else math.ceil(needed))
        if recent[-1] > count:
            count = min(recent[-1], max(2 * count, count + 4), MOST_PODS)
        else:
            count = max(1, min(count, max(recent)))
        pods.scale(step, count)
        yield count


def write_repository(folder: Path, headroom: float, settings: str) -> None:
    component = {"name": "api", "type": "worker", "properties": {"image": "api:1", "cpu": "1"}}
    slo = {"name": "busy", "constraint": f"load / api.replicas > {CAPACITY}"}
    measured = {"name": "api", "metrics": [{"name": "load", "sensor": "prometheus load"}]}
    room = {"allocatable": {"cpu": MOST_PODS, "memory": "1Ti", "pods": MOST_PODS}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": room}
    documents = {
        "app.json": ("core.oam.dev/v1beta1", "Application", component),
        "metrics.json": ("nebulous/v1", "MetricModel", {**measured, "requirements": [slo]}),
    }
    for name, (version, kind, item) in documents.items():
        head = {"apiVersion": version, "kind": kind, "metadata": {"name": "shop"}}
        (folder / name).write_text(json.dumps({**head, "spec": {"components": [item]}}))
    (folder / "snapshot").mkdir()
    (folder / "snapshot/local.json").write_text(json.dumps({"items": [node]}))
    (folder / "stowage.toml").write_text(f'[scaling]\nsample_interval = "{STEP}s"\n{settings}\n')
    (folder / "size.ampl").write_text(
        f"param load; var api.replicas integer >= 1, <= {MOST_PODS};\n"
        f"subject to keep_up: {CAPACITY * headroom:g} * api.replicas >= load;\n"
        "minimize pods: api.replicas;\n"
    )


def stowage(program: str, trace: Trace, headroom: float, startup: int, settings: str) -> Score:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_repository(folder, headroom, settings)
        rows = (f"{START + STEP * step},{load}\n" for step, load in enumerate(trace))
        (folder / "load.csv").write_text("time,load\n" + "".join(rows))
        flags = ["--metrics", "load.csv", "--startup", f"{STEP * startup}s", "-o", "json"]
        run = subprocess.run(
            [program, "replay", *flags], cwd=folder, capture_output=True, check=True
        )
    report = json.loads(run.stdout)
    counts = [math.ceil(trace[0] / (CAPACITY * headroom))]
    for decision in report["applications"][0]["decisions"]:
        step = (int(datetime.fromisoformat(decision["time"]).timestamp()) - START) // STEP
        counts += [counts[-1]] * (step - len(counts))
        counts.append(int(re.findall(r"\d+", decision["text"])[1]))
    found = score(trace, counts + [counts[-1]] * (len(trace) - len(counts)), startup)
    if found.violated_minutes * 60 != report["violation_seconds"]:
        raise SystemExit(f"the replay counts {report['violation_seconds']} s, and this {found}")
    return found


def per_day(scores: list[Score], trace: Trace) -> Score:
    days = len(scores) * len(trace) / DAY
    return Score(*(sum(column) / days for column in zip(*scores, strict=True)))


def compare(kind: Callable[[random.Random], Trace], args: argparse.Namespace) -> None:
    traces, startup = [kind(random.Random(seed)) for seed in args.seeds], args.startup // STEP
    program = str(Path(args.stowage).resolve())
    with ThreadPoolExecutor(2) as pool:
        runs = {
            headroom: [
                pool.submit(stowage, program, trace, headroom, startup, args.settings)
                for trace in traces
            ]
            for headroom in HEADROOMS
        }
    theirs = {
        target: per_day(
            [score(it, list(autoscaler(it, target, startup)), startup) for it in traces], traces[0]
        )
        for target in ALL_TARGETS
    }

    def row(name: str, it: Score, remark: str) -> None:
        figures = f"{it.pod_hours:.0f} | {it.violated_minutes:.2f} | {it.changes:.0f}"
        print(f"| {kind.__name__} | {name} | {figures} | {remark} |", flush=True)

    for target in SHOWN_TARGETS:
        row(f"HPA, target {target:.0%}", theirs[target], "")
    for headroom, futures in runs.items():
        ours = per_day([future.result() for future in futures], traces[0])
        # The HPA may cost a little more than Stowage, never less.
        allowed = min(it.pod_hours for it in theirs.values() if it.pod_hours >= ours.pod_hours)
        fair = [target for target, it in theirs.items() if it.pod_hours <= allowed]
        best = min(fair, key=lambda target: theirs[target].violated_minutes)
        minutes = theirs[best].violated_minutes
        ratio = f"{ours.violated_minutes / minutes:.2f}" if minutes else "none"
        row(f"Stowage, pods {headroom:.0%} full", ours, f"{ratio} of {minutes:.2f} at {best:.0%}")


def main() -> None:
    kinds = {kind.__name__: kind for kind in (daily, bursty, ramping)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stowage", help="a release build")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104, 105])
    parser.add_argument("--startup", type=int, default=120, help="seconds, a multiple of 15")
    parser.add_argument("--loads", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--settings", default="", help="lines for [scaling] in stowage.toml")
    args = parser.parse_args()
    print(
        "| Load | Scaler | Pod-hours | Minutes in violation | Changes | Beside the HPA at that cost |"
    )
    print("|---|---|---|---|---|---|")
    for name in args.loads:
        compare(kinds[name], args)


if __name__ == "__main__":
    main()
