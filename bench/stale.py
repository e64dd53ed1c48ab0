#!/usr/bin/env python3
"""Measures how long a dead instance stays in look-ups, DNS answers and watches.

Run it from the project's root after `cargo build --release`. It needs nginx on PATH.
Exits 1 if a target is missed.
"""

import contextlib
import http.client
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import servers
from servers import Server, request, wait_until

ROUNDS = 30
TTL_MS = 500
QUERY = b"\0\1\0\0\0\1\0\0\0\0\0\0\6orders\0\0\1\0\1"
# Listens, and then becomes the holder, so that one kill closes both the port and the hold.
HOLDER = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", 0))
listener.set_inheritable(True)
os.execv(sys.argv[1], [*sys.argv[1:], "--port", str(listener.getsockname()[1])])
"""

# Each registers an instance, and yields what ends its life and returns the time of its death.
Death = Iterator[Callable[[], float]]


@contextlib.contextmanager
def expiry(server: Server) -> Death:
    """The deadline counts from just before the heartbeat is sent, so it is never set too late."""
    port, path = server.ports["http"], "/api/v1/instances/a"
    request(port, "PUT", path, {"service": "orders", "port": 1, "ttl": f"{TTL_MS}ms"})

    def last_heartbeat() -> float:
        sent = time.monotonic()
        request(port, "PUT", f"{path}/heartbeat")
        return sent + TTL_MS / 1000

    yield last_heartbeat


@contextlib.contextmanager
def kill(server: Server) -> Death:
    port = server.ports["http"]
    register = f"register --keep --service orders --id a --url http://127.0.0.1:{port}".split()
    command = [sys.executable, "-c", HOLDER, servers.waypost_binary(), *register]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as holder:

        def kill_holder() -> float:
            wait_until("the hold", lambda: b"_watchers 2\n" in request(port, "GET", "/metrics")[1])
            killed = time.monotonic()
            holder.send_signal(signal.SIGKILL)
            return killed

        try:
            wait_until("the holder", lambda: is_listed(server))
            yield kill_holder
        finally:
            holder.kill()


@contextlib.contextmanager
def routed(server: Server) -> Death:
    """Only a check every 10 s looks after it, and a caller goes through the router."""
    with servers.backend() as instance, ThreadPoolExecutor(1) as pool:
        checks = [{"tcp": "", "interval": "10s"}]
        body = {"service": "orders", "port": instance.ports["http"], "checks": checks}
        request(server.ports["http"], "PUT", "/api/v1/instances/a", body)

        def call() -> int:
            return request(server.ports["router"], "GET", "/", host="orders")[0]

        def keep_calling() -> None:
            while call() == 200:
                pass

        def kill_instance() -> float:
            killed = time.monotonic()
            os.kill(instance.pid, signal.SIGKILL)
            pool.submit(keep_calling)
            return killed

        wait_until("a route", lambda: call() == 200)
        yield kill_instance


def is_listed(server: Server) -> bool:
    body = request(server.ports["http"], "GET", "/api/v1/services/orders")[1]
    return bool(json.loads(body)["instances"])


def is_resolved(server: Server) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.settimeout(10)
        link.sendto(QUERY, ("127.0.0.1", server.ports["dns"]))
        return link.recv(512)[6:8] != b"\0\0"


def stale_ms(server: Server, die: Callable[[], float]) -> float:
    """From the death until a watcher has been told, and a look-up and a DNS query agree."""
    watch = http.client.HTTPConnection("127.0.0.1", server.ports["http"], timeout=10)
    with contextlib.closing(watch):
        watch.request("GET", "/api/v1/watch?service=orders")
        lines = watch.getresponse()
        sets = (json.loads(line[5:])["instances"] for line in lines if line.startswith(b"data:"))
        if not (next(sets) and is_resolved(server)):
            raise RuntimeError("the instance was not there to begin with")
        died = die()
        while next(sets) or is_listed(server) or is_resolved(server):
            pass
        return (time.monotonic() - died) * 1000


def main() -> int:
    os.sched_setaffinity(0, {servers.LOAD_CORE})
    missed = False
    for death, target in ((expiry, 50), (kill, 100), (routed, 100)):
        times = []
        for _ in range(ROUNDS):
            with servers.waypost() as server, death(server) as die:
                times.append(stale_ms(server, die))
        missed |= max(times) > target
        print(
            f"{death.__name__:7} median {statistics.median(times):.1f} ms, "
            f"worst of {ROUNDS} {max(times):.1f} ms (target {target} ms)"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
