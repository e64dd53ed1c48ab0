"""Just enough of the DNS wire format."""

import ipaddress
import random
import struct
from collections import namedtuple

from assertions import equal

TYPES = dict(
    A=1, NS=2, CNAME=5, SOA=6, PTR=12, MX=15, TXT=16, AAAA=28, SRV=33, OPT=41, HTTPS=65, ANY=255
)
TYPE_NAMES = {number: name for name, number in TYPES.items()}
RCODES = dict(enumerate(["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"]))

Record = namedtuple("Record", "name type ttl data")
Srv = namedtuple("Srv", "priority weight port target")


def dns_query(name, qtype, edns=None, options=b""):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    packet = struct.pack("!6H", random.getrandbits(16), 0x0100, 1, 0, 0, 1 if edns else 0)
    packet += labels + struct.pack("!BHH", 0, TYPES[qtype], 1)
    if edns:
        packet += struct.pack("!BHHIH", 0, TYPES["OPT"], edns, 0, len(options)) + options
    return packet


def framed(packet):
    return struct.pack("!H", len(packet)) + packet


def read_framed(stream):
    return stream.read(int.from_bytes(stream.read(2), "big"))


class DnsReply:
    def __init__(self, packet):
        self.packet = packet
        self.id, flags, _, *counts = struct.unpack_from("!6H", packet)
        self.rcode = RCODES.get(flags & 15, flags & 15)
        self.authoritative = bool(flags & 0x0400)
        self.truncated = bool(flags & 0x0200)
        self.question, end = self._name(12)
        self._at = end + 4
        self.answer, self.authority, self.additional = (
            [self._record() for _ in range(n)] for n in counts
        )

    def values(self, rtype):
        return sorted(record.data for record in self.answer if record.type == rtype)

    def glue(self, target):
        """The addresses that the additional section gives for a name."""
        return sorted(
            {
                r.data
                for r in self.additional
                if r.type in ("A", "AAAA") and r.name.lower() == target.lower()
            }
        )

    def _name(self, at):
        labels = []
        while size := self.packet[at]:
            if size >= 0xC0:
                rest, _ = self._name(int.from_bytes(self.packet[at : at + 2], "big") & 0x3FFF)
                return ".".join([*labels, rest]), at + 2
            labels.append(self.packet[at + 1 : at + 1 + size].decode())
            at += 1 + size
        return ".".join(labels), at + 1

    def _record(self):
        name, at = self._name(self._at)
        number, _, ttl, size = struct.unpack_from("!HHIH", self.packet, at)
        at += 10
        self._at = at + size
        rtype, data = TYPE_NAMES.get(number, number), self.packet[at : self._at]
        if rtype in ("A", "AAAA"):
            data = str(ipaddress.ip_address(data))
        elif rtype in ("CNAME", "NS", "PTR"):
            data = self._name(at)[0]
        elif rtype == "SRV":
            data = Srv(*struct.unpack_from("!3H", data), self._name(at + 6)[0])
        return Record(name, rtype, ttl, data)


def negative(reply, rcode):
    """An answer with no records, and the SOA that lets resolvers cache it."""
    equal((reply.rcode, reply.answer), (rcode, []), f"rcode and answers for {reply.question}")
    equal(
        [(r.name.lower(), r.type) for r in reply.authority],
        [("consul", "SOA")],
        "authority section",
    )
