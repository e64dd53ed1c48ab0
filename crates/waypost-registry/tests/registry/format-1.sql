-- A store of format version 1, with every field and variant that the format has.
-- Users have such files, so never edit this to make a test pass: write a migration.

PRAGMA application_id = 0x77617970;
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
BEGIN;

CREATE TABLE nodes (name TEXT COLLATE NOCASE PRIMARY KEY, record TEXT NOT NULL) STRICT;
CREATE TABLE instances (
    namespace TEXT COLLATE NOCASE, id TEXT COLLATE NOCASE, node TEXT COLLATE NOCASE,
    record TEXT NOT NULL,
    PRIMARY KEY (namespace, id, node)
) STRICT;
CREATE TABLE commits (idx INTEGER PRIMARY KEY, events TEXT NOT NULL) STRICT;

INSERT INTO nodes VALUES ('default', '{
  "name": "default", "spec": {}, "implicit": true, "created": 2, "modified": 2
}');
INSERT INTO nodes VALUES ('East', '{
  "name": "East",
  "spec": {
    "address": "127.0.0.1", "meta": {"rack": "7"}, "id": "40e4a748",
    "tagged_addresses": {"wan": "192.0.2.1"}
  },
  "checks": [{"id": "disk", "name": "Disk", "kind": "stored", "health": "warning"}],
  "drain": {"reason": "new kernel"},
  "created": 3, "modified": 30
}');

INSERT INTO instances VALUES ('default', 'plain', 'default', '{
  "key": {"namespace": "default", "id": "plain", "node": "default"},
  "spec": {"service": "orders", "address": "127.0.0.1", "port": 3000, "origin": "native"},
  "created": 2, "modified": 2
}');
INSERT INTO instances VALUES ('prod', 'Detailed', 'East', '{
  "key": {"namespace": "prod", "id": "Detailed", "node": "East"},
  "spec": {
    "service": "Billing", "address": "localhost", "port": 8080, "ports": {"admin": 9090},
    "tags": ["v2", "blue"], "meta": {"owner": "Zoë"}, "weights": {"passing": 10, "warning": 2},
    "origin": "agent", "lease": {"secs": 90, "nanos": 500000000},
    "tagged_addresses": {"wan": {"address": "192.0.2.2", "port": 80}}, "tag_override": true
  },
  "checks": [{
    "id": "pulse", "name": "Pulse", "notes": "from the main loop",
    "kind": {"ttl": {"secs": 30, "nanos": 0}}, "remove_after": {"secs": 600, "nanos": 0},
    "health": "critical", "output": "no database"
  }],
  "drain": {"by_itself": true, "reason": "stopping"},
  "created": 4, "modified": 40
}');
INSERT INTO instances VALUES ('default', 'portless', 'East', '{
  "key": {"namespace": "default", "id": "portless", "node": "East"},
  "spec": {"service": "cron", "port": 0, "origin": "catalog"},
  "drain": {},
  "created": 5, "modified": 6
}');
INSERT INTO instances VALUES ('default', 'probed', 'East', '{
  "key": {"namespace": "default", "id": "probed", "node": "East"},
  "spec": {"service": "search", "address": "::1", "port": 1, "origin": "file"},
  "checks": [
    {"id": "tcp", "name": "TCP", "health": "passing", "kind": {"probed": {
      "target": {"tcp": {"address": "127.0.0.1", "port": 1, "tls": false}},
      "interval": {"secs": 10, "nanos": 0}, "timeout": {"secs": 1, "nanos": 0},
      "rise": 1, "fall": 1
    }}},
    {"id": "http", "name": "HTTP", "health": "warning", "kind": {"probed": {
      "target": {"http": {
        "url": "https://127.0.0.1:1/healthz?deep=1", "method": "POST",
        "headers": [["X-Probe", "yes"]], "body": "ping", "follow_redirects": false
      }},
      "tls": {"skip_verify": true, "server_name": "search.test"},
      "interval": {"secs": 5, "nanos": 0}, "timeout": {"secs": 0, "nanos": 250000000},
      "rise": 2, "fall": 4, "warn_after": 3
    }}},
    {"id": "grpc", "name": "gRPC", "health": "critical", "kind": {"probed": {
      "target": {"grpc": {"address": "::1", "port": 1, "service": "shop.Search", "tls": true}},
      "interval": {"secs": 10, "nanos": 0}, "timeout": {"secs": 1, "nanos": 0},
      "rise": 1, "fall": 1
    }}}
  ],
  "refused": true,
  "created": 7, "modified": 39
}');

INSERT INTO commits VALUES (41, '[
  {"index": 41, "time": "2026-01-02T03:04:05.678Z", "node": "East", "namespace": "prod",
   "service": "Billing", "id": "gone", "cause": "expired", "detail": "no heartbeat for 10s",
   "actor": "registry"}
]');
INSERT INTO commits VALUES (42, '[
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "registered", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "updated", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "check_passed", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "check_warned", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "check_failed", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "drained", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "undrained", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "refused", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "recovered", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "reaped", "actor": "::1"},
  {"index": 42, "time": "2026-01-02T03:04:06.000Z", "node": "a", "cause": "deregistered", "actor": "::1"}
]');

COMMIT;
