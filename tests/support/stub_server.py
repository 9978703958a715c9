"""A server on loopback that answers each request with set bytes, so that a real client raises its real errors."""

import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

RESET = object()
"""As an answer: break the connection off."""


@contextmanager
def answering(answer, *, hangs_up=True):
    """Gives the port. `answer` may be a function of what was received."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                while request := self.request.recv(1 << 16):
                    if answer is RESET:
                        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        self.request.close()
                        return
                    self.request.sendall(answer(request) if callable(answer) else answer)
                    if hangs_up:
                        self.request.shutdown(socket.SHUT_WR)
                        while self.request.recv(1 << 16):  # To close with a body unread would be a reset.
                            pass

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def refusing():
    """Gives a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def http(status, body=b"{}", *headers):
    lines = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(body)}", "Content-Type: application/json", *headers]
    return "\r\n".join([*lines, "Connection: close", "", ""]).encode() + body
