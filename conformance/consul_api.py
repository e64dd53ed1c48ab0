#!/usr/bin/env python3
"""Black-box cases for a Consul-compatible HTTP API and DNS server. All hold on Consul 1.7.3.

Start the server first: one node on this host, datacenter dc1, no ACLs, no DNS forwarding.
Run one copy at a time, because a few cases put the whole node in maintenance.
"""

import importlib
from pathlib import Path

from suite import suite

if __name__ == "__main__":
    for file in sorted(Path(__file__).with_name("cases").glob("*.py")):
        importlib.import_module(f"cases.{file.stem}")
    suite.main(__doc__)
