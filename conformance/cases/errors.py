"""Headers, parameters and errors."""

import uuid

from assertions import equal, like
from context import REGISTER, endpoint, ttl, where
from suite import case


@case
def headers_on_empty_results_and_index_never_zero(t):
    for route in ["health/service", "health/checks", "health/node", "catalog/service"]:
        reply = t.read(f"/v1/{route}/{t.name}")
        equal((reply.json, reply.index > 0), ([], True), reply.request)
        equal(reply.headers.get_content_type(), "application/json", "Content-Type")
        equal(reply.headers["X-Consul-KnownLeader"], "true", "X-Consul-KnownLeader")
        equal(reply.headers["X-Consul-LastContact"], "0", "X-Consul-LastContact")


@case
def headers_and_common_parameters_are_accepted(t):
    t.register()
    for query in [
        "dc=dc1",
        "stale=",
        "consistent=",
        "cached=&stale=",
        "near=_agent",
        "pretty",
        "token=",
        "other=1",
    ]:
        t.expect_instances("?" + query, "")
    like(
        t.read(t.health, {"X-Consul-Token": str(uuid.uuid4())}).json,
        [{}],
        "with a token and no ACLs",
    )


@case
def error_invalid_registrations_are_400(t):
    t.afterwards("PUT", f"/v1/agent/service/deregister/{t.name}")
    checks = [{"TTL": "10"}, ttl("fine"), {"TCP": endpoint(t.reserve_port())}]
    faults = [
        {"Port": "80"},
        {"Tags": "a"},
        {"Weights": {"Passing": 0}},
        *({"Check": check} for check in checks),
    ]
    for body in [
        b"",
        b'{"Name":',
        {"ID": t.name},
        *({"Name": t.name, **fault} for fault in faults),
    ]:
        equal(t.request("PUT", REGISTER, body).status, 400, f"status for {body}")
    t.request("GET", f"/v1/agent/service/{t.name}").expect(404)


@case
def error_unknown_ids(t):
    # Where two statuses are allowed, the first is 1.7.3's and the second later releases'.
    t.request("PUT", f"/v1/agent/check/pass/{t.name}").expect(500, 404)
    t.request("PUT", f"/v1/agent/service/deregister/{t.name}").expect(200, 404)
    t.request("PUT", f"/v1/agent/service/maintenance/{t.name}?enable=true").expect(404)
    t.request("PUT", f"/v1/session/renew/{uuid.uuid4()}").expect(404)


@case
def error_routes_methods_and_parameters(t):
    t.register()
    t.request("GET", f"/v1/{t.name}").expect(404)
    t.request("GET", f"/v1/agent/service/deregister/{t.name}").expect(405)
    for query in ["?index=abc", "?index=1&wait=soon", "?passing=maybe"]:
        t.request("GET", t.health + query).expect(400)
    for query in ["?dc=elsewhere", where("Service.Port =="), where("NoSuchField == 1")]:
        t.request("GET", t.health + query).expect(500, 400)
