"""Consul's DNS names."""

from assertions import equal, require
from context import ttl
from dns_wire import Record, Srv, negative
from suite import case


@case
def dns_a_and_aaaa(t):
    t.register_many(2)
    t.register("-6", Address="2001:db8::6")
    t.expect_dns(t.domain, "AAAA", "2001:db8::6")
    reply = t.dig(t.domain)
    equal((reply.rcode, reply.authoritative), ("NOERROR", True), "rcode and AA flag")
    equal(
        sorted(reply.answer), [Record(t.domain, "A", 0, f"192.0.2.{n}") for n in (1, 2)], "answers"
    )


@case
def dns_srv_with_additional_addresses(t):
    t.register_many(2)
    reply = t.dig(t.domain, "SRV")
    got = [(srv.port, reply.glue(srv.target)) for srv in reply.values("SRV")]
    equal(got, [(8001, ["192.0.2.1"]), (8002, ["192.0.2.2"])], "ports and addresses")
    for srv in reply.values("SRV"):
        t.expect_dns(srv.target, "A", *reply.glue(srv.target))


@case
def dns_falls_back_on_the_node_address(t):
    t.register()
    address = t.get(t.health)[0]["Node"]["Address"]
    t.expect_dns(t.domain, "A", address)
    reply = t.dig(t.domain, "SRV")
    equal(
        [reply.glue(srv.target) for srv in reply.values("SRV")],
        [[address]],
        "addresses of the SRV targets",
    )


@case
def dns_tag_and_datacenter_forms(t):
    t.register("-1", Address="192.0.2.1", Tags=["primary"])
    t.register("-2", Address="192.0.2.2", Tags=["replica"])
    t.expect_dns(f"primary.{t.domain}", "A", "192.0.2.1")
    t.expect_dns(f"{t.name}.service.dc1.consul", "A", "192.0.2.1", "192.0.2.2")
    t.expect_dns(f"replica.{t.name}.service.dc1.consul", "A", "192.0.2.2")
    negative(t.dig(f"other.{t.domain}"), "NXDOMAIN")


@case
def dns_rfc2782_form(t):
    t.register("-1", Port=1, Tags=["primary"])
    t.register("-2", Port=2)
    for rest, ports in [
        ("_tcp.service", [1, 2]),
        ("_tcp.service.dc1", [1, 2]),
        ("_primary.service", [1]),
    ]:
        name = f"_{t.name}.{rest}.consul"
        equal([srv.port for srv in t.dig(name, "SRV").values("SRV")], ports, f"ports of {name}")


@case
def dns_omits_critical_and_keeps_warning(t):
    t.register_one_per_status()
    t.expect_dns(t.domain, "A", "192.0.2.1", "192.0.2.2")
    t.put(f"/v1/agent/check/fail/service:{t.name}-passing")
    t.expect_dns(t.domain, "A", "192.0.2.2")


@case
def dns_srv_weights_follow_health(t):
    t.register("-1", Port=1)
    t.register("-2", Port=2, Weights={"Passing": 10, "Warning": 3}, Check=ttl("passing"))
    t.register("-3", Port=3, Weights={"Passing": 10, "Warning": 3}, Check=ttl("warning"))
    got = sorted(
        (srv.port, srv.priority, srv.weight) for srv in t.dig(t.domain, "SRV").values("SRV")
    )
    equal(got, [(1, 1, 1), (2, 1, 10), (3, 1, 3)], "port, priority and weight")


@case
def dns_nxdomain_when_unknown_or_all_critical(t):
    negative(t.dig(t.domain), "NXDOMAIN")
    t.register(Address="192.0.2.1", Check=ttl("critical"))
    negative(t.dig(t.domain), "NXDOMAIN")
    negative(t.dig(t.domain, "SRV"), "NXDOMAIN")


@case
def dns_nodata_for_another_record_type(t):
    t.register(Address="192.0.2.1")
    negative(t.dig(t.domain, "AAAA"), "NOERROR")
    negative(t.dig(t.domain, "MX"), "NOERROR")


@case
def dns_mixed_case_is_matched_and_echoed(t):
    t.register(Address="192.0.2.1", Tags=["blue"])
    name = f"bLuE.{t.name.upper()}.SerVice.ConSul"
    reply = t.dig(name)
    equal((reply.question, reply.values("A")), (name, ["192.0.2.1"]), "question and answers")


@case
def dns_edns_allows_larger_replies(t):
    t.register_many(12)
    reply = t.dig(t.domain, "SRV", edns=4096)
    equal((len(reply.values("SRV")), reply.truncated), (12, False), "answer count and TC flag")
    equal([r.type for r in reply.additional].count("OPT"), 1, "OPT records in reply to EDNS")
    equal(
        [r.type for r in t.dig(t.domain).additional].count("OPT"),
        0,
        "OPT records in reply to plain DNS",
    )


@case
def dns_udp_is_cut_to_size_and_tcp_is_complete(t):
    t.register_many(40)
    for qtype in ["A", "SRV"]:
        for edns in [None, 1232]:
            reply, limit = t.dig(t.domain, qtype, edns=edns), edns or 512
            require(
                len(reply.packet) <= limit,
                f"{qtype} over UDP",
                f"at most {limit} bytes",
                len(reply.packet),
            )
            require(
                reply.answer or reply.truncated,
                f"{qtype} over UDP",
                "some answers or the TC flag",
                reply.rcode,
            )
        reply = t.dig(t.domain, qtype, tcp=True)
        equal(
            (len(set(reply.values(qtype))), reply.truncated),
            (40, False),
            f"{qtype} count and TC flag over TCP",
        )


@case
def dns_hostname_address_becomes_a_cname(t):
    t.register(Address="db.example.test")
    t.expect_dns(t.domain, "SRV", Srv(1, 1, 8000, "db.example.test"))
    equal(t.dig(t.domain, "A").values("CNAME"), ["db.example.test"], "CNAME in reply to an A query")


@case
def dns_addr_and_node_names(t):
    node = t.external()
    for suffix in ["consul", "dc1.consul"]:
        t.expect_dns(f"{node}.node.{suffix}", "A", "192.0.2.50")
        t.expect_dns(f"c0000207.addr.{suffix}", "A", "192.0.2.7")
    t.expect_dns(f"20010db8{'0' * 23}6.addr.dc1.consul", "AAAA", "2001:db8::6")
    t.expect_dns(
        f"{t.node()}.node.consul", "A", t.get(f"/v1/catalog/node/{t.node()}")["Node"]["Address"]
    )
    negative(t.dig(f"{t.name}.node.consul"), "NXDOMAIN")


@case
def dns_zone_soa_and_names_outside_it(t):
    t.register(Address="192.0.2.1")
    equal(
        [(r.name, r.type) for r in t.dig("consul", "SOA").answer],
        [("consul", "SOA")],
        "answers for the zone",
    )
    reply = t.dig(f"{t.name}.service.test")
    require(
        reply.rcode in ("SERVFAIL", "REFUSED"),
        "a name outside the zone",
        "SERVFAIL or REFUSED",
        reply.rcode,
    )
