"""Stands before every request: it needs the token, and must not come from another site."""

import secrets
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    # The charts set styles of their own. No script runs but our files.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
_MOST_BYTES = 1 << 20


class Guard:
    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str], cookie: str) -> None:
        """Any other host name may be one that a site has pointed at this machine."""
        self._app, self._token, self._hosts, self._cookie = app, token, {each.lower() for each in hosts}, cookie

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        has_link = scope["path"] == "/" and self._is_token(request.query_params.get("token"))

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["cache-control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                if has_link and message["status"] == 200:
                    headers.append("set-cookie", f"{self._cookie}={self._token}; HttpOnly; SameSite=Strict; Path=/")
            await send(message)

        refusal = self._refusal(request, has_link=has_link)
        await (self._app if refusal is None else refusal)(scope, receive, send_with_headers)

    def _refusal(self, request: Request, *, has_link: bool) -> PlainTextResponse | None:
        headers, host = request.headers, request.headers.get("host", "").lower()
        if (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]) not in self._hosts:
            return PlainTextResponse("This console does not answer to that host name. See --public-host.", 403)
        # A link to the page itself may stand anywhere. Its cookie is not sent along from another site.
        is_visit = (
            request.method == "GET" and request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        )
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_visit
        if is_foreign or headers.get("origin", f"//{host}").lower().partition("//")[2] != host:
            return PlainTextResponse("This console refuses requests from other sites.", 403)
        given = request.cookies.get(self._cookie), headers.get("authorization", "").removeprefix("Bearer ")
        if not (has_link or any(map(self._is_token, given))):
            return PlainTextResponse("Open the link that kafkasup console has printed. It has the token.", 401)
        if request.method == "POST":
            if headers.get("content-type", "").partition(";")[0] != "application/json":
                return PlainTextResponse("A request's body has to be JSON.", 415)
            if not (length := headers.get("content-length", "")).isdecimal() or int(length) > _MOST_BYTES:
                return PlainTextResponse(f"A request has to say its length, of up to {_MOST_BYTES:,} bytes.", 413)
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), self._token.encode())
