#!/usr/bin/env python3
"""What an agent costs, how fast it answers beside Prometheus, and how well it measures a delay.

    contrib/bench/agent.py STOWAGE

Needs `wrk`, `ip`, `prometheus` and the sandbox's programs on PATH, and root for network namespaces.
"""

import argparse
import fcntl
import json
import os
import re
import select
import socket
import struct
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from sync import await_line, running

SECONDS = 60
DELAYS_MS = (10, 40, 200)
TUNSETIFF, IFF_TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
QUERY = "/api/v1/query?query=%7B__name__%3D~%22stowage_agent_.%2B%22%7D"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def processor_seconds(process: int) -> float:
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(it.read_text().split()[0]) for it in threads) / 1e9


def memory(process: int) -> str:
    status = Path(f"/proc/{process}/status").read_text()
    fields = {name: int(it) * 1024 / 1e6 for name, it in re.findall(r"(\w+):\s+(\d+) kB", status)}
    return f"{fields['VmHWM']:.1f} MB at most, now {fields['RssAnon']:.1f} without mapped files"


def rate(url: str) -> float:
    said = subprocess.check_output(["wrk", "-t1", "-c100", "-d10s", url], text=True)
    if "Non-2xx" in said or "Socket errors" in said:
        raise SystemExit(said)
    return float(said.split("Requests/sec:")[1].split()[0])


def cost_and_speed(program: str, work: Path, stack: ExitStack) -> None:
    own, reconciler, prometheus = free_address(), free_address(), free_address()
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
    (work / "nodes.json").write_text(json.dumps({"items": [node]}))
    _, lines = stack.enter_context(running(work, program, "sandbox", "--snapshot=nodes.json"))
    os.environ["KUBECONFIG"] = next(line.strip() for line in lines if line.startswith("/"))
    subprocess.run(["git", "init", "--quiet", "repo"], cwd=work, check=True)
    run = [program, "run", "--repo=repo", f"--listen={reconciler}", "--log-level=error"]
    stack.enter_context(running(work, *run))
    flags = [f"--reconciler=http://{reconciler}", "--key-file=key", f"--peer=b={prometheus}"]
    command = [program, "agent", f"--listen={own}", "--interval=1s", *flags]
    agent, log = stack.enter_context(running(work, *command))
    approval = await_line(log, "not approved").split("`")[1].split()[1:]
    subprocess.run([program, *approval], check=True, stdout=subprocess.DEVNULL)
    await_line(log, "takes the reports")

    before = processor_seconds(agent)
    time.sleep(SECONDS)
    print(f"Processor: {(processor_seconds(agent) - before) / SECONDS:.4f} of a core")
    print(f"Memory: {memory(agent)}")

    job = {"job_name": "agent", "scrape_interval": "1s", "static_configs": [{"targets": [own]}]}
    (work / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    _, log = stack.enter_context(running(work, "prometheus", f"--web.listen-address={prometheus}"))
    await_line(log, "ready to receive")
    while b"cpu_cores" not in urllib.request.urlopen(f"http://{prometheus}{QUERY}").read():
        time.sleep(0.2)
    ours, theirs = rate(f"http://{own}/v1/resources"), rate(f"http://{prometheus}{QUERY}")
    print(f"Answers a second: {ours:.0f}, and Prometheus {theirs:.0f}: {ours / theirs:.1f} times")
    print(f"Memory with 100 clients: {memory(agent)}")


def relay(ends: list[int], seconds: float, stop: threading.Event) -> None:
    """Passes each packet to the other end, late."""
    queue: deque[tuple[float, int, bytes]] = deque()
    while not stop.is_set():
        wait = max(0.0, queue[0][0] - time.monotonic()) if queue else 0.1
        for end in select.select(ends, [], [], wait)[0]:
            queue.append((time.monotonic() + seconds, sum(ends) - end, os.read(end, 65536)))
        while queue and queue[0][0] <= time.monotonic():
            os.write(*queue.popleft()[1:])


def measured_delay(program: str, work: Path, round_trip_ms: int, stack: ExitStack) -> list[float]:
    """Two agents, each in a namespace of its own, with a slow tunnel between them."""
    ends, prefixes = [], []
    for side in (1, 2):
        name = f"stw{os.getpid()}-{side}"
        subprocess.run(["ip", "netns", "add", name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        ends.append(os.open("/dev/net/tun", os.O_RDWR))
        stack.callback(os.close, ends[-1])
        fcntl.ioctl(ends[-1], TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_WITHOUT_HEADER))
        subprocess.run(["ip", "link", "set", name, "netns", name], check=True)
        steps = f"addr add 10.0.0.{side}/24 dev {name}\nlink set {name} up\nlink set lo up"
        subprocess.run(["ip", "-n", name, "-batch", "-"], input=steps, text=True, check=True)
        prefixes.append(["ip", "netns", "exec", name])
    stop = threading.Event()
    thread = threading.Thread(target=relay, args=(ends, round_trip_ms / 2000, stop))
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)
    for prefix, other in zip(prefixes, (2, 1), strict=True):
        flags = ["--listen=0.0.0.0:9000", "--interval=500ms", f"--peer=other=10.0.0.{other}:9000"]
        stack.enter_context(running(work, *prefix, program, "agent", *flags))
    time.sleep(6)
    ask = ["curl", "--silent", "http://127.0.0.1:9000/v1/resources"]
    answers = [json.loads(subprocess.check_output([*prefix, *ask])) for prefix in prefixes]
    return [it["network"]["peers"]["other"]["latency_ms"] for it in answers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stowage", type=Path, help="a release build")
    program = str(parser.parse_args().stowage.resolve())
    with tempfile.TemporaryDirectory() as folder:
        with ExitStack() as stack:
            cost_and_speed(program, Path(folder), stack)
        for delay in DELAYS_MS:
            with ExitStack() as stack:
                found = measured_delay(program, Path(folder), delay, stack)
            print(f"A delay of {delay} ms is measured as {found[0]:.1f} and {found[1]:.1f}")


if __name__ == "__main__":
    main()
