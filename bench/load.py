"""The data and the way of measuring that the benchmarks share."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from servers import Server, request

SECONDS = 4
SERVICES, PER_SERVICE = 300, 10
INSTANCES = [(s, i) for s in range(SERVICES) for i in range(PER_SERVICE)]


class Figure(NamedTuple):
    value: float
    note: str


def address(service: int, instance: int) -> str:
    return f"127.{1 + service // 250}.{service % 250}.{instance + 1}"


def put(port: int, path: str, body: object) -> None:
    status, answer = request(port, "PUT", path, body)
    assert status // 100 == 2, f"PUT {path}: {status} {answer!r}"


def put_all(port: int, path: str, bodies: Sequence[object]) -> None:
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda body: put(port, path, body), bodies))


def catalog_entry(service: int, instance: int, tags: Sequence[str] = ("v1", "prod")) -> object:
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
            "Tags": tags,
            "Meta": {"zone": "a"},
        },
        "Check": {
            "CheckID": instance_id,
            "Name": "alive",
            "Status": "passing",
            "ServiceID": instance_id,
        },
    }


def fill(port: int, services: int = SERVICES) -> None:
    put_all(
        port,
        "/v1/catalog/register",
        [catalog_entry(s, i) for s in range(services) for i in range(PER_SERVICE)],
    )
    found = json.loads(request(port, "GET", f"/v1/health/service/svc{services - 1}?passing")[1])
    assert len(found) == PER_SERVICE, f"{len(found)} instances found, not {PER_SERVICE}"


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


def wrk(port: int, seconds: int, script: str) -> tuple[int, int]:
    """How many requests were answered, and how many failed."""
    command = ["wrk", "-t1", "-c32", f"-d{seconds}s", f"http://127.0.0.1:{port}/", "-s"]
    report = generate(command, script)
    errors = re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", report)
    return number(r"(\d+) requests in", report), sum(map(int, errors))


def answered(port: int, seconds: int, script: str) -> int:
    done, failed = wrk(port, seconds, script)
    assert failed == 0, f"{failed} of {done} requests failed"
    return done
