"""The cost of Consul's HTTP API, on waypost and on Consul."""

import contextlib
import json
import os
import re
import select
import socket
import statistics
import time

import servers
from load import (
    SECONDS,
    SERVICES,
    Figure,
    answered,
    catalog_entry,
    cost,
    fill,
    put,
    put_all,
)
from servers import Server, request

WATCHERS = 1000
START = {"waypost": servers.waypost, "consul": servers.consul}


def cycling_cost(server: Server, method: str, path: str, count: int) -> Figure:
    """The cost of requests for `path`, with each number below `count` in turn for its %d."""
    script = f"""local all, n = {{}}, 0
init = function()
  for i = 0, {count - 1} do all[i] = wrk.format("{method}", string.format("{path}", i)) end
end
request = function() n = (n + 1) % {count}; return all[n] end"""
    return cost(server, lambda seconds: answered(server.ports["http"], seconds, script))


def lookup(subject: str) -> Figure:
    """The cheaper of a plain and a cached health query."""
    with START[subject]() as server:
        fill(server.ports["http"])
        paths = ("/v1/health/service/svc%d?passing", "/v1/health/service/svc%d?passing&cached")
        return min(cycling_cost(server, "GET", path, SERVICES) for path in paths)


def heartbeat(subject: str) -> Figure:
    check = {"TTL": "60s", "Status": "passing"}
    services = [
        {"ID": f"i{i}", "Name": f"svc{i % 20}", "Port": 8080, "Check": check} for i in range(200)
    ]
    with START[subject]() as server:
        put_all(server.ports["http"], "/v1/agent/service/register", services)
        return cycling_cost(server, "PUT", "/v1/agent/check/pass/service:i%d", len(services))


def register(subject: str) -> Figure:
    """Wall microseconds per durable registration of a new instance, from 32 connections."""
    body = json.dumps(catalog_entry(0, 0)).replace("svc0-0", "@ID").replace('"svc0"', '"@NAME"')
    script = f"""local n = 0
request = function() n = n + 1
  local body = ([[{body}]]):gsub("@ID", "i" .. n):gsub("@NAME", "svc" .. math.floor(n / 10))
  return wrk.format("PUT", "/v1/catalog/register", nil, body) end"""
    with START[subject]() as server:
        done = answered(server.ports["http"], SECONDS, script)
        return Figure(SECONDS * 1e6 / done, f"{done / SECONDS:,.0f}/s")


def read_answers(links: list[socket.socket]) -> list[bytes]:
    """One whole HTTP answer from each link, in as little CPU time as Python allows."""
    pending = {link.fileno(): b"" for link in links}
    answers = []
    with select.epoll() as poller:
        for fd in pending:
            poller.register(fd, select.EPOLLIN)
        while pending:
            ready = poller.poll(10)
            assert ready, f"{len(pending)} watchers never woke"
            for fd, _ in ready:
                chunk = os.read(fd, 1 << 16)
                assert chunk, "the server closed a watcher's connection"
                pending[fd] += chunk
                if pending[fd].endswith((b"]", b"]\n", b"\r\n0\r\n\r\n")) and is_whole(pending[fd]):
                    poller.unregister(fd)
                    answers.append(pending.pop(fd))
    return answers


def is_whole(answer: bytes) -> bool:
    head, _, body = answer.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return len(body) == int(length[1]) if length else body.endswith(b"\r\n0\r\n\r\n")


def fanout(subject: str) -> Figure:
    """Milliseconds from sending one change until the last blocking query has its whole answer."""
    path = "/v1/health/service/svc0?passing"
    with START[subject]() as server, contextlib.ExitStack() as stack:
        port = server.ports["http"]
        fill(port, 1)
        links = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            for _ in range(WATCHERS)
        ]
        times = []
        for turn in range(5):
            query = f"{path}&index={servers.consul_index(port, path)}&wait=30s"
            for link in links:
                link.sendall(f"GET {query} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
            time.sleep(1)
            entry = catalog_entry(0, 0, [f"fresh{turn}"])
            start = time.perf_counter()
            put(port, "/v1/catalog/register", entry)
            answers = read_answers(links)
            times.append((time.perf_counter() - start) * 1e3)
            assert all(b"fresh%d" % turn in it for it in answers), "one woke without the change"
        return Figure(statistics.median(times), f"{WATCHERS} watchers")


def memory(subject: str) -> Figure:
    with START[subject]() as server:
        idle = server.rss_mib()
        fill(server.ports["http"], 1000)
        for service in range(1000):
            request(server.ports["http"], "GET", f"/v1/health/service/svc{service}?passing")
        return Figure(server.rss_mib(), f"10,000 instances, each looked up; {idle:.0f} MiB empty")
