"""Starts the console's server."""

import contextlib
import re
import secrets
import socket
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.console.options import Options
from kafkasup.supervisor.hosts.desk import Desk

_LOOPBACK = "127.0.0.1", "localhost", "::1"
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,200}")


def serve(desk: Desk, options: Options) -> None:
    """Until TERM or Ctrl-C. Raises Misconfigured."""
    server, listener = _server(desk, options, sys.stdout)
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])


def serve_for_dev(settings: Settings, run_dir: RunDir) -> None:
    """On a thread. `dev` prints values anyway."""
    desk = Desk(settings, run_dir, is_this_host=settings.is_apart)
    server, listener = _server(desk, Options(allows_changes=True, shows_values=True), sys.stderr)
    threading.Thread(target=server.run, args=([listener],), name="console", daemon=True).start()


def _server(desk: Desk, options: Options, out: TextIO) -> tuple[Any, socket.socket]:
    if not all(map(find_spec, ("plotly", "starlette", "uvicorn"))):
        raise Misconfigured("The console needs further packages. Install them with: pip install 'kafkasup[console]'")
    import uvicorn

    from kafkasup.supervisor.console.guard import Guard
    from kafkasup.supervisor.console.routes import Console

    token = secrets.token_urlsafe(32) if options.token_file is None else _token_in(options.token_file)
    family = socket.AF_INET6 if ":" in options.address else socket.AF_INET
    try:
        listener = socket.create_server((options.address, options.port), family=family)
    except OSError as error:
        raise Misconfigured(f"The console cannot listen on {options.address}:{options.port}: {error}.") from None
    port, hosts = listener.getsockname()[1], (*_LOOPBACK, options.address, *options.public_hosts)
    app = Guard(Console(desk, options).app(), token, hosts, cookie=f"kafkasup-{port}")
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=1)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.address, options.address)
    link = f"http://{f'[{host}]' if ':' in host else host}:{port}/" + f"?token={token}" * (options.token_file is None)
    lacks = {
        "changes nothing": (options.allows_changes, "--allow-changes"),
        "shows no values": (options.shows_values, "--show-values"),
    }
    limits = "".join(f" It {what} without {flag}." for what, (is_on, flag) in lacks.items() if not is_on)
    print(
        f"The console of group {desk.settings.group} is at:\n{link}\nKeep its token secret.{limits}",
        file=out,
        flush=True,
    )
    return uvicorn.Server(config), listener


def _token_in(path: Path) -> str:
    try:
        token = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise Misconfigured(f"Cannot read the token in {path} as UTF-8 text: {error}.") from None
    if not _TOKEN.fullmatch(token):
        raise Misconfigured(f"{path} must hold one token of 16 to 200 letters and digits. Try: openssl rand -hex 32")
    return token
