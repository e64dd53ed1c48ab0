"""Collects the cases and runs them."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from assertions import Failure
from context import Context

WORKERS = 12


def host_and_port(text):
    host, _, port = text.rpartition(":")
    return host, int(port)


class Suite:
    def __init__(self):
        self.concurrent, self.exclusive = [], []

    def case(self, function):
        self.concurrent.append(function)
        return function

    def alone(self, function):
        """For a case that changes or watches the whole node, and so cannot overlap with others."""
        self.exclusive.append(function)
        return function

    def main(self, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--http", required=True, type=host_and_port, metavar="HOST:PORT")
        parser.add_argument("--dns", required=True, type=host_and_port, metavar="HOST:PORT")
        parser.add_argument(
            "-k", default="", metavar="SUBSTRING", help="run the cases whose name contains this"
        )
        options = parser.parse_args()

        def chosen(function):
            return options.k in function.__name__

        concurrent, exclusive = (
            list(filter(chosen, self.concurrent)),
            list(filter(chosen, self.exclusive)),
        )
        if not concurrent and not exclusive:
            parser.error(f"no case name contains {options.k!r}")

        def run(function):
            try:
                with Context(options) as context:
                    function(context)
            except Failure as failure:
                return f"FAIL {function.__name__}: {failure}"
            except Exception as error:
                return f"FAIL {function.__name__}: expected a well-formed reply, got {error!r}"

        with ThreadPoolExecutor(WORKERS) as pool:
            outcomes = list(pool.map(run, concurrent))
        outcomes += map(run, exclusive)
        failures = [outcome for outcome in outcomes if outcome]
        for line in failures:
            print(line)
        print(f"{len(outcomes) - len(failures)} passed, {len(failures)} failed")
        sys.exit(1 if failures else 0)


suite = Suite()
case, alone = suite.case, suite.alone
