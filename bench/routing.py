"""The cost of routing, and what a crash does to it."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import servers
from load import Figure, answered, cost, put_all, wrk
from servers import Server, request, wait_until

TO_ORDERS = 'wrk.headers["Host"] = "orders"'
TRAEFIK_RETRY = [
    "traefik.http.middlewares.again.retry.attempts=3",
    "traefik.http.routers.orders.middlewares=again",
]


class Site(NamedTuple):
    router: Server
    registry: Server | None
    instances: list[Server]


def registration(port: int, tags: list[str]) -> object:
    check = {
        "HTTP": f"http://127.0.0.1:{port}/",
        "Interval": "10s",
        "Timeout": "1s",
        "Status": "passing",
    }
    return {
        "ID": f"orders-{port}",
        "Name": "orders",
        "Address": "127.0.0.1",
        "Port": port,
        "Tags": tags,
        "Check": check,
    }


@contextlib.contextmanager
def routed(subject: str) -> Iterator[Site]:
    """Three instances of `orders` behind a router."""
    fixed = {"nginx": servers.nginx_router, "haproxy": servers.haproxy}
    with contextlib.ExitStack() as stack:
        instances = [stack.enter_context(servers.backend()) for _ in range(3)]
        ports = [instance.ports["http"] for instance in instances]
        registry = None
        if subject in fixed:
            router = stack.enter_context(fixed[subject](ports))
        else:
            start = servers.waypost if subject == "waypost" else servers.consul
            registry = router = stack.enter_context(start())
            tags = TRAEFIK_RETRY if subject == "traefik+retry" else []
            put_all(
                router.ports["http"],
                "/v1/agent/service/register",
                [registration(port, tags) for port in ports],
            )
            if subject.startswith("traefik"):
                router = stack.enter_context(servers.traefik(router.ports["http"]))
        wait_until(
            "a route", lambda: request(router.ports["router"], "GET", "/", host="orders")[0] == 200
        )
        yield Site(router, registry, instances)


def router(subject: str) -> Figure:
    with routed(subject) as site:
        return cost(
            site.router, lambda seconds: answered(site.router.ports["router"], seconds, TO_ORDERS)
        )


def crash(subject: str) -> Figure:
    """Requests that fail when one of three instances, checked every 10 s, is killed under load."""
    with routed(subject) as site, ThreadPoolExecutor(1) as pool:

        def listed() -> int:
            assert site.registry
            _, body = request(
                site.registry.ports["http"], "GET", "/v1/health/service/orders?passing"
            )
            return len(json.loads(body))

        load = pool.submit(wrk, site.router.ports["router"], 15, TO_ORDERS)
        time.sleep(2)
        assert listed() == 3
        os.kill(site.instances[0].pid, signal.SIGKILL)
        killed = time.monotonic()
        wait_until("the registry to notice", lambda: listed() == 2)
        stale = time.monotonic() - killed
        done, failed = load.result()
        return Figure(failed, f"of {done:,}; still listed for {stale:.2f} s")
