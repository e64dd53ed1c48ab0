"""The cost of answering DNS."""

import re
import time

import servers
from load import (
    INSTANCES,
    PER_SERVICE,
    SERVICES,
    Figure,
    address,
    cost,
    fill,
    generate,
    number,
    put,
)
from servers import Server


def fill_waypost(port: int) -> None:
    for s, i in INSTANCES:
        body = {"service": f"svc{s}", "address": address(s, i), "port": 8080}
        put(port, f"/api/v1/instances/svc{s}-{i}", body)


def zone() -> str:
    head = (
        "$ORIGIN consul.\n$TTL 0\n@ SOA ns hostmaster 1 3600 600 86400 0\n@ NS ns\nns A 127.0.0.1\n"
    )
    return head + "".join(f"svc{s}.service A {address(s, i)}\n" for s, i in INSTANCES)


def dns_cost(server: Server, services: int = SERVICES) -> Figure:
    names = "".join(f"svc{s}.service.consul A\n" for s in range(services))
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
        "consul": (servers.consul, fill),
        "waypost": (servers.waypost, fill_waypost),
    }
    start, register_all = registries[subject]
    with start() as server:
        register_all(server.ports["http"])
        return dns_cost(server)
