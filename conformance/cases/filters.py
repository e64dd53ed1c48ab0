"""Filter expressions."""

from assertions import equal, like
from context import ttl, where
from suite import case


def register_for_filters(t):
    t.register("-1", Port=1, Tags=["blue", "v1"], Meta={"env": "prod"}, Check=ttl())
    t.register("-2", Port=2, Tags=["green"], Meta={"env": "test"}, Check=ttl("warning"))
    t.register("-3", Port=3)


@case
def filter_on_tags_and_meta(t):
    register_for_filters(t)
    t.expect_instances(where('"blue" in Service.Tags'), "-1")
    t.expect_instances(where("Service.Tags contains green"), "-2")
    t.expect_instances(where('"blue" not in Service.Tags'), "-2", "-3")
    t.expect_instances(where("Service.Tags is empty"), "-3")
    t.expect_instances(where('Service.Meta.env == "prod"'), "-1")
    t.expect_instances(where('Service.Meta["env"] == test'), "-2")
    t.expect_instances(where("env in Service.Meta"), "-1", "-2")


@case
def filter_operators(t):
    register_for_filters(t)
    t.expect_instances(where("Service.Port != 1 and Service.Port != 3"), "-2")
    t.expect_instances(where('not (Service.Port == 1 or "green" in Service.Tags)'), "-3")
    t.expect_instances(where('Service.ID matches "-[12]$"'), "-1", "-2")
    t.expect_instances(where('Checks.Status == "warning"'), "-2")


@case
def filter_selectors_follow_each_route(t):
    register_for_filters(t)
    got = t.get(
        f"/v1/catalog/service/{t.name}" + where('ServiceMeta.env == "prod" and "v1" in ServiceTags')
    )
    like(got, [{"ServiceID": f"{t.name}-1"}], "catalog/service")
    got = t.get("/v1/agent/services" + where(f'Service == "{t.name}" and "green" in Tags'))
    equal(list(got), [f"{t.name}-2"], "agent/services")
    got = t.get("/v1/agent/checks" + where(f'ServiceID == "{t.name}-1"'))
    equal(list(got), [f"service:{t.name}-1"], "agent/checks")
    got = t.get(
        "/v1/health/state/any" + where(f'ServiceName == "{t.name}" and Status != "passing"')
    )
    like(got, [{"ServiceID": f"{t.name}-2"}], "health/state")
