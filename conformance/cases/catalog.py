"""The catalog and health routes."""

from assertions import equal, eventually, like, require
from context import ttl
from suite import case


@case
def catalog_services_merges_tags(t):
    t.register("-1", Tags=["a", "b"])
    t.register("-2", Tags=["b", "c"], Check=ttl("critical"))
    bare = t.register("-bare", Name=f"{t.name}-bare")
    services = t.get("/v1/catalog/services")
    equal((sorted(services[t.name]), services[bare]), (["a", "b", "c"], []), "tags")
    t.deregister("-bare")
    eventually(
        lambda: bare in t.get("/v1/catalog/services"),
        False,
        "name listed after its last instance left",
    )


@case
def catalog_service_by_tag_whatever_its_health(t):
    t.register("-1", Address="192.0.2.1", Tags=["a"], Meta={"k": "v"}, Check=ttl("critical"))
    t.register("-2", Tags=["b"])
    want = {
        "Node": t.node(),
        "Datacenter": "dc1",
        "ServiceID": f"{t.name}-1",
        "ServiceName": t.name,
    }
    want |= {
        "ServiceAddress": "192.0.2.1",
        "ServicePort": 8000,
        "ServiceTags": ["a"],
        "ServiceMeta": {"k": "v"},
    }
    want |= {
        "ServiceWeights": {"Passing": 1, "Warning": 1},
        "Address": t.get(t.health)[0]["Node"]["Address"],
    }
    like(t.get(f"/v1/catalog/service/{t.name}?tag=a"), [want], "catalog/service")


@case
def catalog_datacenters_nodes_and_node(t):
    t.register()
    node = t.node()
    equal(t.get("/v1/catalog/datacenters"), ["dc1"], "catalog/datacenters")
    like(
        [n for n in t.get("/v1/catalog/nodes") if n["Node"] == node],
        [{"Datacenter": "dc1"}],
        "catalog/nodes",
    )
    want = {"Node": {"Node": node}, "Services": {t.name: {"Service": t.name, "Port": 8000}}}
    like(t.get(f"/v1/catalog/node/{node}"), want, "catalog/node")
    equal(t.get(f"/v1/catalog/node/{t.name}"), None, "unknown node")
    as_list = t.get(f"/v1/catalog/node-services/{node}")["Services"]
    like([s for s in as_list if s["ID"] == t.name], [{"Port": 8000}], "catalog/node-services")


@case
def catalog_register_external_service(t):
    check = {"CheckID": f"{t.name}-up", "Name": "up", "ServiceID": t.name, "Status": "passing"}
    node = t.external(
        NodeMeta={"rack": "r1"}, Service={"Service": t.name, "Port": 5432}, Check=check
    )
    want = {
        "Node": {"Node": node, "Address": "192.0.2.50", "Meta": {"rack": "r1"}},
        "Checks": [check],
    }
    like(
        t.get(t.health + "?passing"), [{**want, "Service": {"ID": t.name, "Port": 5432}}], "entries"
    )
    equal(t.name in t.get("/v1/agent/services"), False, "listed as a service of the agent")
    t.external(Check={**check, "Status": "critical"})
    t.expect_instances("?passing")


@case
def catalog_deregister_service_then_node(t):
    for suffix in ["-1", "-2"]:
        node = t.external(Service={"ID": t.name + suffix, "Service": t.name})
    equal(
        t.put("/v1/catalog/deregister", {"Node": node, "ServiceID": f"{t.name}-1"}).json,
        True,
        "deregister",
    )
    t.expect_instances("", "-2")
    t.put("/v1/catalog/deregister", {"Node": node})
    t.expect_instances("")
    equal(t.get(f"/v1/catalog/node/{node}"), None, "removed node")


@case
def health_service_entry(t):
    t.register("-1", Tags=["a"], Meta={"k": "v"}, Weights={"Passing": 3, "Warning": 2}, Check=ttl())
    service = {
        "ID": f"{t.name}-1",
        "Service": t.name,
        "Address": "",
        "Port": 8000,
        "Tags": ["a"],
        "Meta": {"k": "v"},
    }
    service["Weights"] = {"Passing": 3, "Warning": 2}
    entries = t.get(t.health)
    like(
        entries, [{"Node": {"Node": t.node(), "Datacenter": "dc1"}, "Service": service}], "entries"
    )
    require(
        entries[0]["Node"].get("Address"),
        "Node.Address",
        "an address to fall back on",
        entries[0]["Node"],
    )
    check = {
        "CheckID": f"service:{t.name}-1",
        "Status": "passing",
        "ServiceName": t.name,
        "ServiceTags": ["a"],
    }
    like([c for c in entries[0]["Checks"] if c["ServiceID"]], [check], "service checks")


@case
def health_passing_drops_warning_and_critical(t):
    t.register_one_per_status()
    for query in ["?passing", "?passing=", "?passing=1", "?passing=true", "?passing=True"]:
        t.expect_instances(query, "-passing")
    for query in ["", "?passing=false", "?passing=0"]:
        t.expect_instances(query, "-passing", "-warning", "-critical")


@case
def health_several_tags_must_all_match(t):
    t.register("-a", Tags=["a"])
    t.register("-ab", Tags=["b", "a"])
    t.expect_instances("?tag=a", "-a", "-ab")
    t.expect_instances("?tag=a&tag=b", "-ab")
    t.expect_instances("?tag=a&tag=c")


@case
def health_checks_of_a_service_and_of_a_node(t):
    t.register_one_per_status()
    want = [f"service:{t.name}-{status}" for status in ["critical", "passing", "warning"]]
    equal(sorted(c["CheckID"] for c in t.get(f"/v1/health/checks/{t.name}")), want, "health/checks")
    on_node = t.get(f"/v1/health/node/{t.node()}")
    equal(sorted(c["CheckID"] for c in on_node if c["ServiceName"] == t.name), want, "health/node")


@case
def health_state(t):
    t.register_one_per_status()
    statuses = ["critical", "passing", "warning"]
    for state in [*statuses, "any"]:
        got = sorted(
            c["Status"] for c in t.get(f"/v1/health/state/{state}") if c["ServiceName"] == t.name
        )
        equal(got, statuses if state == "any" else [state], f"health/state/{state}")
