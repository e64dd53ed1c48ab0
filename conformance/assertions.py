"""Comparisons whose failures say what was expected."""

import time

PATIENCE = 5  # seconds allowed for a write to show up in the catalog and in DNS


class Failure(Exception):
    """An expectation that the server did not meet."""


def require(condition, what, want, got):
    if not condition:
        raise Failure(f"{what}: expected {want}, got {repr(got)[:300]}")


def equal(got, want, what):
    require(type(got) is type(want) and got == want, what, repr(want), got)


def like(got, want, what):
    """Like equal(), except that objects in `got` may have extra keys."""
    if isinstance(want, dict):
        require(isinstance(got, dict), what, repr(want), got)
        for key, value in want.items():
            require(key in got, what, f"the key {key!r}", list(got))
            like(got[key], value, f"{what}.{key}")
    elif isinstance(want, list):
        require(isinstance(got, list) and len(got) == len(want), what, repr(want), got)
        for position, (item, wanted) in enumerate(zip(got, want, strict=False)):
            like(item, wanted, f"{what}[{position}]")
    else:
        equal(got, want, what)


def eventually(read, want, what, within=PATIENCE):
    """Poll until read() is like `want`."""
    deadline = time.monotonic() + within
    while True:
        try:
            return like(read(), want, what)
        except Failure:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)
