"""Blocking queries."""

from assertions import equal, like, require
from context import ttl
from suite import alone, case


@case
def blocking_stale_or_zero_index_returns_at_once(t):
    t.register("-1")
    old = t.read(t.health).index
    t.register("-2")
    for index in [0, old]:
        reply = t.read(f"{t.health}?index={index}&wait=8s")
        require(reply.seconds < 2, reply.request, "an immediate reply", f"{reply.seconds:.1f} s")
        like(reply.json, [{}, {}], reply.request)


@case
def blocking_wakes_when_instances_come_and_go(t):
    t.register("-1")
    like(t.wakes(t.health, lambda: t.register("-2")).json, [{}, {}], "after a registration")
    like(t.wakes(t.health, lambda: t.deregister("-2")).json, [{}], "after a deregistration")
    like(t.wakes(t.health, lambda: t.deregister("-1")).json, [], "after the last one left")


@case
def blocking_wakes_when_health_changes(t):
    t.register(Check=ttl())
    reply = t.wakes(t.health + "?passing", lambda: t.put(f"/v1/agent/check/fail/service:{t.name}"))
    equal(reply.json, [], "passing instances")


@case
def blocking_ignores_an_unrelated_service(t):
    t.register()
    t.sleeps_through(t.health, lambda: t.register("-other", Name=f"{t.name}-other", Check=ttl()))


@case
def blocking_ignores_a_heartbeat_that_changes_nothing(t):
    t.register(Check=ttl())
    t.sleeps_through(t.health, lambda: t.put(f"/v1/agent/check/pass/service:{t.name}"))


@alone
def blocking_on_a_service_that_does_not_exist_yet(t):
    like(t.wakes(t.health, t.register).json, [{"Service": {"ID": t.name}}], "entries")


@alone
def blocking_on_the_service_list_and_on_all_checks(t):
    like(
        t.wakes("/v1/catalog/services", lambda: t.register(Check=ttl())).json,
        {t.name: []},
        "catalog/services",
    )
    reply = t.wakes("/v1/health/state/any", lambda: t.put(f"/v1/agent/check/warn/service:{t.name}"))
    like(
        [c for c in reply.json if c["ServiceID"] == t.name],
        [{"Status": "warning"}],
        "health/state/any",
    )
    like(
        t.wakes("/v1/catalog/services", lambda: t.register("-2")).json,
        {t.name: []},
        "after a second instance",
    )
