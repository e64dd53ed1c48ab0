"""Registering services with the agent."""

import time

from assertions import equal, eventually, like
from context import ttl
from suite import case


@case
def service_fields_are_listed_and_fetched(t):
    fields = {
        "Address": "192.0.2.1",
        "Port": 8080,
        "Tags": ["b", "a"],
        "Meta": {"Version": "1", "zone": "x"},
    }
    fields["Weights"] = {"Passing": 10, "Warning": 2}
    want = {"ID": t.register("-1", **fields), "Service": t.name, **fields}
    like(t.get("/v1/agent/services"), {want["ID"]: want}, "agent/services")
    like(t.service("-1"), want, "agent/service")


@case
def service_defaults(t):
    t.submit({"Name": t.name})
    want = {
        "ID": t.name,
        "Address": "",
        "Port": 0,
        "Tags": [],
        "Weights": {"Passing": 1, "Warning": 1},
    }
    like(t.service(), {**want, "EnableTagOverride": False}, "service")
    t.expect_instances("?passing", "")


@case
def service_snake_case_keys(t):
    check = {"ttl": "5m", "deregister_critical_service_after": "10m", "tls_skip_verify": True}
    tagged = {"wan": {"address": "192.0.2.9", "port": 80}}
    t.submit(
        {"name": t.name, "enable_tag_override": True, "tagged_addresses": tagged, "check": check}
    )
    want = {
        "EnableTagOverride": True,
        "TaggedAddresses": {"wan": {"Address": "192.0.2.9", "Port": 80}},
    }
    like(t.service(), want, "service")
    t.put(
        "/v1/agent/check/register",
        {"id": f"{t.name}-extra", "name": "x", "ttl": "5m", "service_id": t.name},
    )
    t.expect_check(f"{t.name}-extra", ServiceID=t.name)


@case
def service_keys_in_any_case(t):
    body = {
        "NAME": t.name,
        "Id": f"{t.name}-1",
        "port": 81,
        "enabletagoverride": True,
        "meta": {"KeepCase": "v"},
    }
    t.submit({**body, "checks": [{"Ttl": "5m", "status": "warning"}]}, body["Id"])
    like(
        t.service("-1"),
        {"Port": 81, "EnableTagOverride": True, "Meta": {"KeepCase": "v"}},
        "service",
    )
    t.expect_check(f"service:{t.name}-1", Status="warning")


@case
def service_null_fields(t):
    t.submit(
        {
            "Name": t.name,
            **dict.fromkeys(
                ["ID", "Tags", "Address", "Port", "Meta", "Weights", "Check", "Checks"]
            ),
        }
    )
    like(t.service(), {"ID": t.name, "Tags": [], "Address": "", "Port": 0}, "service")
    t.register("-1", Check=ttl(HTTP=None, Interval=None, Timeout=None, Header=None))
    equal(list(t.checks()), [f"service:{t.name}-1"], "check IDs")


@case
def service_durations_as_strings(t):
    t.register(Checks=[ttl(TTL=text) for text in ["1m30s", "1.5h", "90000ms", "1h0m0s"]])
    time.sleep(2)
    equal([check["Status"] for check in t.checks().values()], ["passing"] * 4, "statuses")


@case
def service_durations_as_nanoseconds(t):
    t.register(Checks=[ttl(TTL=1_000_000_000), ttl(TTL=300_000_000_000)])
    t.expect_check(f"service:{t.name}:1", Status="critical")
    t.expect_check(f"service:{t.name}:2", Status="passing")


@case
def service_generated_check_ids(t):
    t.register("-a", Check=ttl())
    t.register("-b", Checks=[ttl()])
    t.register("-c", Checks=[ttl(), ttl()])
    t.register("-d", Check=ttl(), Checks=[ttl()])
    suffixes = ["a", "b", "c:1", "c:2", "d:1", "d:2"]
    equal(sorted(t.checks()), [f"service:{t.name}-{suffix}" for suffix in suffixes], "check IDs")


@case
def service_check_with_its_own_id(t):
    t.register("-1", Check=ttl(CheckID=f"{t.name}-beat", Name="beat", Notes="a note"))
    t.expect_check(
        f"{t.name}-beat", Name="beat", Notes="a note", ServiceID=f"{t.name}-1", ServiceName=t.name
    )


@case
def service_registered_again_is_replaced(t):
    t.register(Port=1, Tags=["old"], Meta={"old": "1"})
    t.register(Port=2, Tags=["new"], Meta={"new": "1"})
    eventually(lambda: t.get(t.health), [{"Service": {"Port": 2, "Tags": ["new"]}}], "entries")
    equal(t.service()["Meta"], {"new": "1"}, "Meta")


@case
def service_replace_existing_checks(t):
    first, second, third = (f"{t.name}-{n}" for n in (1, 2, 3))
    t.register(Check=ttl(CheckID=first))
    t.register(Check=ttl(CheckID=second))
    equal(sorted(t.checks()), [first, second], "checks without the flag")
    t.register(query="?replace-existing-checks=true", Check=ttl(CheckID=third))
    equal(sorted(t.checks()), [third], "checks with the flag")


@case
def service_deregister_takes_its_checks(t):
    t.register("-1", Check=ttl())
    t.register("-2", Check=ttl())
    t.deregister("-1")
    t.request("GET", f"/v1/agent/service/{t.name}-1").expect(404)
    equal(list(t.checks()), [f"service:{t.name}-2"], "check IDs")
    t.expect_instances("", "-2")


@case
def service_id_percent_encoded_in_paths(t):
    t.register("/a:1", Check=ttl("critical"))
    t.put(f"/v1/agent/check/pass/service%3A{t.name}%2Fa%3A1")
    t.expect_instances("?passing", "/a:1")
    t.deregister("%2Fa%3A1")
    t.expect_instances("")


@case
def service_body_is_json_whatever_the_content_type(t):
    for number, kind in enumerate(
        ["application/x-www-form-urlencoded", "application/json; charset=utf-8"]
    ):
        t.submit(
            {"Name": t.name, "ID": f"{t.name}-{number}"},
            f"{t.name}-{number}",
            headers={"Content-Type": kind},
        )
