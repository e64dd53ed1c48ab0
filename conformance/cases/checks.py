"""The agent's checks."""

import time

from assertions import equal, like, require
from backends import GrpcBackend
from context import endpoint, ttl
from suite import alone, case


@case
def check_initial_status(t):
    t.register(Checks=[{"TTL": "5m"}, ttl("warning"), ttl("passing")])
    for number, status in enumerate(["critical", "warning", "passing"], 1):
        t.expect_check(f"service:{t.name}:{number}", Status=status, Type="ttl", Node=t.node())


@case
def check_pass_warn_fail(t):
    t.register(Check={"TTL": "5m"})
    for verb, status in [("pass", "passing"), ("warn", "warning"), ("fail", "critical")]:
        t.put(f"/v1/agent/check/{verb}/service:{t.name}?note=now+{verb}")
        t.expect_check(Status=status, Output=f"now {verb}")


@case
def check_update(t):
    t.register(Check={"TTL": "5m"})
    path = f"/v1/agent/check/update/service:{t.name}"
    t.put(path, {"Status": "warning", "Output": "disk at 90%"})
    t.request("PUT", path, {"Status": "fine"}).expect(400)
    t.expect_check(Status="warning", Output="disk at 90%")


@case
def check_ttl_expires_and_recovers(t):
    t.register(Check=ttl(TTL="2s"))
    t.expect_check(Status="critical")
    t.expect_instances("?passing")
    t.expect_instances("", "")
    t.put(f"/v1/agent/check/pass/service:{t.name}")
    t.expect_instances("?passing", "")


@case
def check_heartbeats_restart_the_ttl(t):
    t.register(Check=ttl(TTL="2s"))
    for _ in range(8):
        t.put(f"/v1/agent/check/pass/service:{t.name}")
        time.sleep(0.4)
        t.expect_check(Status="passing", within=0)


@case
def check_added_to_a_service_and_removed(t):
    t.register(Check=ttl())
    t.add_check(f"{t.name}-extra", TTL="5m", ServiceID=t.name)
    t.expect_check(f"{t.name}-extra", Status="critical", ServiceName=t.name)
    t.expect_instances("?passing")
    t.put(f"/v1/agent/check/deregister/{t.name}-extra")
    t.expect_instances("?passing", "")


@alone
def check_on_the_node_affects_its_services(t):
    t.register()
    t.add_check(f"{t.name}-node", TTL="5m")
    t.expect_check(f"{t.name}-node", Status="critical", ServiceID="")
    t.expect_instances("?passing")
    t.put(f"/v1/agent/check/pass/{t.name}-node")
    t.expect_instances("?passing", "")


@case
def check_http_status_decides_health(t):
    backend = t.backend()
    t.register(Check={"HTTP": backend.url, "Interval": "1s"})
    for code, status in [
        (200, "passing"),
        (429, "warning"),
        (503, "critical"),
        (204, "passing"),
        (404, "critical"),
    ]:
        backend.status = code
        t.expect_check(Status=status, Type="http")


@case
def check_http_refused_or_slow_is_critical(t):
    closed = f"http://{endpoint(t.reserve_port())}/"
    for suffix, url in [("-refused", closed), ("-slow", t.backend(delay=1.5).url)]:
        t.register(
            suffix, Check={"HTTP": url, "Interval": "1s", "Timeout": "300ms", "Status": "passing"}
        )
    for suffix in ["-refused", "-slow"]:
        t.expect_check(f"service:{t.name}{suffix}", Status="critical")


@case
def check_http_method_header_and_body(t):
    backend = t.backend()
    check = {
        "HTTP": backend.url + "/up?deep=1",
        "Method": "POST",
        "Header": {"X-Probe": ["yes"]},
        "Body": "ping",
    }
    t.register(Check={**check, "Interval": "1s"})
    t.expect_check(Status="passing")
    like(backend.seen[0], {"method": "POST", "path": "/up?deep=1", "body": b"ping"}, "probe")
    equal(backend.seen[0]["headers"]["X-Probe"], "yes", "X-Probe header")


@case
def check_tcp(t):
    sock = t.reserve_port()
    t.register(Check={"TCP": endpoint(sock), "Interval": "1s", "Status": "passing"})
    t.expect_check(Status="critical", Type="tcp")
    sock.listen()
    t.expect_check(Status="passing")


@case
def check_grpc(t):
    serving, not_serving = 1, 2
    backend = t.backend(serving, handler=GrpcBackend)
    t.register(
        Check={
            "GRPC": f"127.0.0.1:{backend.port}/shop.Orders",
            "GRPCUseTLS": False,
            "Interval": "1s",
        }
    )
    t.expect_check(Status="passing", Type="grpc")
    require(
        b"shop.Orders" in b"".join(backend.seen), "health request", "the service name", backend.seen
    )
    backend.status = not_serving
    t.expect_check(Status="critical")
