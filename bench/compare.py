#!/usr/bin/env python3
"""Measures waypost beside its peers on the same work, in one run.

Usage, from the project's root after `cargo build --release`:
    bench/compare.py [--peers-only] [dns]

Needs Linux, two cores, and consul, coredns, nsd and dnsperf on PATH. WAYPOST_BIN names another
binary than target/release/waypost. The server under test gets one core and the load generator
the other. The generator often saturates first, so the figure that is compared is the server's
CPU time per request. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import servers
from servers import Server, request

SECONDS = 4
SERVICES, PER_SERVICE = 300, 10
INSTANCES = [(s, i) for s in range(SERVICES) for i in range(PER_SERVICE)]


class Figure(NamedTuple):
    value: float
    note: str


class Benchmark(NamedTuple):
    measure: Callable[[str], Figure]
    unit: str
    # For each peer, how many times lower than its figure waypost's must be.
    targets: dict[str, float]


def address(service: int, instance: int) -> str:
    return f"127.{1 + service // 250}.{service % 250}.{instance + 1}"


def put(port: int, path: str, body: object) -> None:
    status, answer = request(port, "PUT", path, body)
    assert status // 100 == 2, f"PUT {path}: {status} {answer!r}"


def put_all(port: int, path: str, bodies: Sequence[object]) -> None:
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda body: put(port, path, body), bodies))


def catalog_entry(service: int, instance: int) -> dict[str, object]:
    name = f"svc{service}"
    instance_id = f"{name}-{instance}"
    return {
        "Node": f"host{(service * PER_SERVICE + instance) % 100}",
        "Address": "127.0.0.1",
        "Service": {
            "ID": instance_id,
            "Service": name,
            "Address": address(service, instance),
            "Port": 8080,
            "Tags": ["v1", "prod"],
            "Meta": {"zone": "a"},
        },
        "Check": {
            "CheckID": instance_id,
            "Name": "alive",
            "Status": "passing",
            "ServiceID": instance_id,
        },
    }


def fill_consul(port: int) -> None:
    put_all(port, "/v1/catalog/register", [catalog_entry(s, i) for s, i in INSTANCES])
    found = json.loads(request(port, "GET", f"/v1/health/service/svc{SERVICES - 1}?passing")[1])
    assert len(found) == PER_SERVICE, f"{len(found)} instances found, not {PER_SERVICE}"


def fill_waypost(port: int) -> None:
    for s, i in INSTANCES:
        body = {"service": f"svc{s}", "address": address(s, i), "port": 8080}
        put(port, f"/api/v1/instances/svc{s}-{i}", body)


def zone() -> str:
    head = (
        "$ORIGIN consul.\n$TTL 0\n@ SOA ns hostmaster 1 3600 600 86400 0\n@ NS ns\nns A 127.0.0.1\n"
    )
    return head + "".join(f"svc{s}.service A {address(s, i)}\n" for s, i in INSTANCES)


def generate(command: list[str], script: str) -> str:
    """Runs a load generator whose last option takes a file holding `script`."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(script)
        file.flush()
        return subprocess.check_output([*command, file.name], text=True)


def number(pattern: str, report: str) -> int:
    found = re.search(pattern, report)
    assert found, f"nothing matches {pattern!r} in:\n{report}"
    return int(found[1])


def cost(server: Server, load: Callable[[int], int]) -> Figure:
    """CPU microseconds per request under `load(seconds)`, after a warm-up."""
    load(1)
    before = server.cpu_seconds()
    done = load(SECONDS)
    return Figure((server.cpu_seconds() - before) * 1e6 / done, f"{done / SECONDS:,.0f}/s")


def dns_cost(server: Server) -> Figure:
    names = "".join(f"svc{s}.service.consul A\n" for s in range(SERVICES))
    dnsperf = f"dnsperf -s 127.0.0.1 -p {server.ports['dns']} -e -q 100 -t 1".split()

    def load(seconds: int) -> int:
        out = generate([*dnsperf, "-l", str(seconds), "-d"], names)
        assert re.search(r"Response codes: +NOERROR \d+ \(100", out), out
        assert number(r"response (\d+)", out) > 16 * PER_SERVICE, f"answers lack records:\n{out}"
        return number(r"Queries completed: +(\d+)", out)

    return cost(server, load)


def dns(subject: str) -> Figure:
    zone_servers = {"coredns": servers.coredns, "nsd": servers.nsd}
    if subject in zone_servers:
        with zone_servers[subject](zone()) as server:
            time.sleep(0.5)
            return dns_cost(server)
    registries = {
        "consul": (servers.consul, fill_consul),
        "waypost": (servers.waypost, fill_waypost),
    }
    start, fill = registries[subject]
    with start() as server:
        fill(server.ports["http"])
        return dns_cost(server)


BENCHMARKS = {
    "dns": Benchmark(dns, "µs CPU/query", {"consul": 10, "coredns": 4, "nsd": 0.9}),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers-only", action="store_true", help="measure the peers alone")
    parser.add_argument("names", nargs="*", help=" ".join(BENCHMARKS))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark named {unknown[0]}; choose from: {' '.join(BENCHMARKS)}")
    os.sched_setaffinity(0, {servers.LOAD_CORE})
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    verdicts, missed = [], False
    for name in options.names or BENCHMARKS:
        measure, unit, targets = BENCHMARKS[name]
        figures = {}
        for subject in targets if options.peers_only else ["waypost", *targets]:
            figures[subject], note = measure(subject)
            print(f"{name:10} {subject:13} {figures[subject]:10.1f} {unit:19} {note}", flush=True)
        if options.peers_only:
            continue
        for peer, target in targets.items():
            ratio = figures[peer] / figures["waypost"] if figures["waypost"] else float("inf")
            missed |= ratio < target
            verdicts.append(f"{name} {ratio:.2f}x {peer} (target {target}x)")
    print("; ".join(verdicts))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
