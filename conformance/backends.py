"""Targets for health checks."""

import contextlib
import http.client
import http.server
import socketserver
import struct
import time


class Backend(http.server.BaseHTTPRequestHandler):
    """A target for health checks; its behaviour is set through attributes of the server."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.seen.append(
            {"method": self.command, "path": self.path, "headers": self.headers, "body": body}
        )
        time.sleep(self.server.delay)
        with contextlib.suppress(OSError):
            self.send_response(self.server.status)
            for header in self.server.reply_headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(self.server.body)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class GrpcBackend(socketserver.StreamRequestHandler):
    """Just enough HTTP/2 to answer any call with the server's `status` as its gRPC health."""

    DATA, HEADERS, SETTINGS, PING = 0, 1, 4, 6
    ACK, END_STREAM, END_HEADERS = 1, 1, 4

    def send(self, kind, flags, stream, payload=b""):
        self.wfile.write(
            len(payload).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + payload
        )

    def send_headers(self, flags, stream, headers):
        block = b"".join(
            bytes([0, len(key), *key, len(value), *value]) for key, value in headers.items()
        )
        self.send(self.HEADERS, flags | self.END_HEADERS, stream, block)

    def handle(self):
        with contextlib.suppress(OSError):
            self.rfile.read(24)  # the client's connection preface
            self.send(self.SETTINGS, 0, 0)
            while len(head := self.rfile.read(9)) == 9:
                kind, flags, stream = struct.unpack("!BBI", head[3:])
                payload = self.rfile.read(int.from_bytes(head[:3], "big"))
                if kind in (self.SETTINGS, self.PING) and not flags & self.ACK:
                    self.send(kind, self.ACK, 0, payload if kind == self.PING else b"")
                elif kind == self.DATA and payload:
                    self.server.seen.append(payload)
                    self.send_headers(
                        0, stream, {b":status": b"200", b"content-type": b"application/grpc"}
                    )
                    self.send(
                        self.DATA, 0, stream, struct.pack("!BIBB", 0, 2, 0x08, self.server.status)
                    )
                    self.send_headers(self.END_STREAM, stream, {b"grpc-status": b"0"})
