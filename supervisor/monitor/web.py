"""/metrics, /healthz and /readyz. Nothing here changes anything."""

import socket
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loguru import logger
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from kafkasup.shared.rundir import RunDir
from kafkasup.supervisor.monitor.metrics import Metrics, faults_of
from kafkasup.supervisor.overview import read_overview


class WebServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, run_dir: RunDir) -> None:
        super().__init__(("", 0), _Request, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.run_dir = run_dir
        self.registry = CollectorRegistry()
        self.registry.register(Metrics(run_dir))

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # That is a client that went away.
            logger.exception("An HTTP request failed.")


class _Request(BaseHTTPRequestHandler):
    server: WebServer
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(HTTPStatus.OK, encode(self.server.registry), content_type)
        elif path in ("/healthz", "/readyz"):
            overview = read_overview(self.server.run_dir)
            if path == "/healthz":
                reasons = faults_of(overview, time.monotonic())
            else:
                states = ", ".join(sorted({each.state for each in overview.workers}))
                reasons = [] if overview.is_ready else [f"The supervisor is {overview.state}. Its workers: {states}."]
            status = HTTPStatus.SERVICE_UNAVAILABLE if reasons else HTTPStatus.OK
            self._send(status, "\n".join([*(reasons or ["ok"]), ""]).encode())
        else:
            self._send(HTTPStatus.NOT_FOUND, b"The paths are /metrics, /healthz and /readyz.\n")

    do_HEAD = do_GET

    def _refuse(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, b"Nothing can be changed here.\n")

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def log_message(self, format: str, *args: object) -> None:
        """Probes would fill the log."""

    def _send(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Allow", "GET, HEAD")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
