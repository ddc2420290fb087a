#!/usr/bin/env python3
"""What sampling many series costs the reconciler, beside the Prometheus that it asks.

    contrib/bench/series.py STOWAGE [--series 10000] [--seconds 420]

Needs `prometheus`, `git` and the sandbox's programs on PATH, as contrib/paths.sh arranges.
"""

import argparse
import json
import os
import random
import re
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from scaling import write_repository

METRICS = """
apiVersion: nebulous/v1
kind: MetricModel
spec:
  components:
    - name: api
      metrics:
        - {name: raw, sensor: prometheus device_load}
        - {name: each, formula: mean(raw), window: sliding 5 min, level: instance}
        - {name: load, formula: mean(each)}
      requirements:
        - {name: hot, constraint: each > 1000}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def serve_series(count: int) -> int:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            line = 'device_load{{namespace="default",pod="device-{0:05}",queue="frames"}} {1:.2f}\n'
            body = "".join(line.format(pod, random.uniform(0, 500)) for pod in range(count))
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("gave up waiting")
        time.sleep(0.5)


def windows_held(port: int) -> float:
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            found = re.search(r'metric_series\{.*"each"\} (\S+)', answer.read().decode())
    except OSError:
        return 0
    return float(found[1]) if found else 0


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(process: subprocess.Popen[bytes], field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6


def measure(program: str, series: int, seconds: int, work: Path, stack: ExitStack) -> None:
    def start(*command: str) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    repo = work / "repo"
    repo.mkdir()
    write_repository(repo, 1.0, "")
    (repo / "metrics.json").unlink()
    (repo / "metrics.yaml").write_text(METRICS)
    (repo / "stowage.toml").unlink()
    author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for command in (["init", "-qb", "main"], ["add", "."], [*author, "commit", "-qm", "Add shop"]):
        subprocess.run(["git", *command], cwd=repo, check=True)

    job = {
        "job_name": "devices",
        "static_configs": [{"targets": [f"127.0.0.1:{serve_series(series)}"]}],
    }
    settings = {"global": {"scrape_interval": "10s"}, "scrape_configs": [job]}
    (work / "prometheus.yml").write_text(json.dumps(settings))
    server, listen = f"127.0.0.1:{free_port()}", free_port()
    prometheus = start("prometheus", f"--web.listen-address={server}")
    sandbox = start(program, "sandbox", "--snapshot", "repo/snapshot/local.json")
    assert sandbox.stdout
    kubeconfig = sandbox.stdout.readline().decode().strip()
    flags = [
        f"--kubeconfig={kubeconfig}",
        f"--prometheus=http://{server}",
        f"--listen=127.0.0.1:{listen}",
    ]
    processes = {"Stowage": start(program, "run", "--repo=repo", *flags), "Prometheus": prometheus}

    wait_until(lambda: windows_held(listen) == series)
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    time.sleep(seconds)
    if windows_held(listen) != series:
        raise SystemExit("the reconciler has lost series")
    for name, process in processes.items():
        share = (cpu_seconds(process) - before[name]) / seconds
        peak, files = megabytes(process, "VmHWM"), megabytes(process, "RssFile")
        print(f"| {name} | {series} | {share:.2%} | {peak:.0f} MB | {peak - files:.0f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stowage", type=Path, help="a release build")
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=420, help="over 300, to fill the windows")
    args = parser.parse_args()
    print("| Process | Series | Of one core | Peak resident | Without mapped files |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work, ExitStack() as stack:
        measure(str(args.stowage.resolve()), args.series, args.seconds, Path(work), stack)


if __name__ == "__main__":
    main()
