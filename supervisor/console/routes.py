"""The console's addresses: its files, what its pages read, and the two steps of a change."""

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import msgspec
from confluent_kafka import KafkaException
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured, Trouble
from kafkasup.shared.logs import printable, text_of
from kafkasup.supervisor.commands.changelog import Changelog, state_names
from kafkasup.supervisor.commands.reach import reach_cluster
from kafkasup.supervisor.console import pages
from kafkasup.supervisor.console.apps_process import AppsProcess
from kafkasup.supervisor.console.letters import Letters
from kafkasup.supervisor.console.options import Options
from kafkasup.supervisor.console.pages import Data
from kafkasup.supervisor.console.wishes import Plans, Wish
from kafkasup.supervisor.hosts.desk import Author, Desk
from kafkasup.supervisor.hosts.picture import Picture
from kafkasup.supervisor.hosts.watch import Watch
from kafkasup.worker.sink.letter import own_headers

_STATIC = Path(__file__).with_name("static")
_MOST_LINES = 60


class _Query(msgspec.Struct):
    search: str = ""
    page: int = 0
    state: str = "open"
    error: str = ""
    id: str = ""
    name: str = ""


class _Confirmation(msgspec.Struct):
    plan: str
    reason: str = ""


class Console:
    def __init__(self, desk: Desk, options: Options) -> None:
        self._desk, self._options, self._watch = desk, options, Watch(desk, reads_lag=True)
        self._topics = desk.settings.topics
        self._letters, self._app = Letters(self._settings), AppsProcess(desk.settings)
        self._plans = Plans(desk, self._letters, self._app)

    def app(self) -> Starlette:
        plotly = find_spec("plotly")  # It is not imported: only its script is used.
        assert plotly is not None and plotly.origin is not None
        charts = Path(plotly.origin).with_name("package_data") / "plotly.min.js"
        reads = (
            self._overview,
            self._hosts,
            self._partitions,
            self._dead_letters,
            self._letter,
            self._state,
            self._history,
        )
        return Starlette(
            routes=[
                Route("/", lambda _: FileResponse(_STATIC / "index.html")),
                Route("/static/plotly.js", lambda _: FileResponse(charts)),
                Mount("/static", StaticFiles(directory=_STATIC)),
                *(Route(f"/api/{each.__name__[1:]}", self._reading(each)) for each in reads),
                Route("/api/plan", self._changing(self._plan), methods=["POST"]),
                Route("/api/confirm", self._changing(self._confirm), methods=["POST"]),
            ]
        )

    def _reading(self, read: Callable[[_Query], Data]) -> Callable[[Request], Response]:
        def answer(request: Request) -> Response:
            query = dict(request.query_params)
            return _answer(lambda: {"about": self._about(), **read(msgspec.convert(query, _Query, strict=False))})

        return answer

    def _changing(self, change: Callable[[Request, bytes], Data]) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            if not self._options.allows_changes:
                return _json({"refusal": "This console changes nothing. Start it with --allow-changes."}, 403)
            body = await request.body()
            return await run_in_threadpool(_answer, lambda: change(request, body))

        return answer

    def _about(self) -> Data:
        picture, at, error, _ = self._watch.sight
        return {
            "group": self._desk.settings.group,
            "allows_changes": self._options.allows_changes,
            "shows_values": self._options.shows_values,
            "is_loaded": picture is not None,
            "age_s": time.time() - at,
            "error": error,
            "lag_error": self._watch.lag_error,
            "notice": picture.notice if picture else "",
        }

    @property
    def _picture(self) -> Picture:
        return self._watch.sight.picture or Picture(group=self._desk.settings.group)

    def _settings(self) -> Settings:
        """With the topics that the hosts read, or last did."""
        own, picture = self._desk.settings, self._picture
        self._topics = tuple(sorted(picture.topics)) or self._topics
        theirs = next((each.report.dead_letter_topic for each in picture.hosts if each.report), "")
        named = theirs if theirs and "dead_letter_topic" not in own.named else own.dead_letter_topic
        return replace(own, topics=self._topics, sets=(), dead_letter_topic=named)

    def _overview(self, _: _Query) -> Data:
        letters, moments = self._letters, list(self._watch.moments)
        open_letters = sum(map(letters.is_open, letters.rows)) if letters.is_loaded else None
        series = {name: [getattr(each, name) for each in moments] for name in (moments[0]._fields if moments else ())}
        return pages.overview(self._picture, self._watch.sight.rates) | {"letters": open_letters, "series": series}

    def _hosts(self, query: _Query) -> Data:
        return pages.hosts(self._picture, self._watch.sight.rates, query.search, query.page)

    def _partitions(self, query: _Query) -> Data:
        return pages.partitions(self._picture, self._watch.lags or {}, query.search, query.page)

    def _dead_letters(self, query: _Query) -> Data:
        return pages.letters(self._letters, query.search, query.state, query.error, query.page)

    def _history(self, query: _Query) -> Data:
        return pages.history(self._picture, query.page)

    def _letter(self, query: _Query) -> Data:
        found = self._letters.whole(query.id)
        message, origin, failure = found.message, found.letter, found.letter.failure
        data: Data = {"id": found.id, "at": message.timestamp()[1], "key": pages.cut(text_of(message.key()))}
        data |= {"attempts": origin.attempts, "error": failure.kind, "message": failure.message, "trace": failure.trace}
        if not self._options.shows_values:
            return data
        headers = own_headers(message.headers())
        data["headers"] = [(printable(name), pages.cut(text_of(value))) for name, value in headers]
        data["value"] = pages.cut(text_of(message.value()))
        fields = {"topic": origin.topic, "partition": origin.partition, "offset": origin.offset, "headers": headers}
        try:
            data["decoded"] = pages.cut(self._app.decoded(fields | {"key": message.key(), "value": message.value()}))
        except Trouble as trouble:
            data["undecoded"] = str(trouble)
        return data

    def _state(self, query: _Query) -> Data:
        cluster = reach_cluster(settings := self._desk.settings)
        names, start = state_names(settings, cluster), os.fsencode(query.search)
        if not (name := query.name or next(iter(names), "")):
            return {
                "names": names,
                "name": name,
                "rows": [],
                "is_dev": settings.development is not None or settings.is_embedded,
            }
        found = islice(
            Changelog(settings, cluster, name).entries(lambda key: key.startswith(start)), pages.PAGE_ROWS + 1
        )
        rows = [pages.entry(each, shows_values=self._options.shows_values) for each in found]
        return {"names": names, "name": name, "rows": rows[: pages.PAGE_ROWS], "is_cut": len(rows) > pages.PAGE_ROWS}

    def _plan(self, _: Request, body: bytes) -> Data:
        name, plan = self._plans.make(msgspec.json.decode(body, type=Wish), self._settings())
        lines, left_out = plan.lines, len(plan.lines) - _MOST_LINES
        if left_out > 1:  # The sum is at the end.
            lines = [*lines[: _MOST_LINES - 5], f"… {left_out:,} more", *lines[-5:]]
        return {"plan": name, "lines": list(map(printable, lines))}

    def _confirm(self, request: Request, body: bytes) -> Data:
        confirmation, own = msgspec.json.decode(body, type=_Confirmation), Author.here(None).by
        user = request.headers.get(self._options.user_header, "")[:200] if self._options.user_header else ""
        outcome = self._plans.take(confirmation.plan).carry_out(Author(f"{user or own} (console)", confirmation.reason))
        self._watch.look()
        if self._letters.is_loaded:
            self._letters.refresh()
        return {"lines": list(map(printable, outcome.lines)), "failures": list(map(printable, outcome.failures))}


def _answer(make: Callable[[], Data]) -> Response:
    try:
        return _json(make())
    except (Misconfigured, msgspec.DecodeError) as error:
        return _json({"refusal": str(error)}, 400)
    except (Trouble, KafkaException) as error:
        return _json({"refusal": str(error)}, 409)


def _json(data: Data, status: int = 200) -> Response:
    return Response(msgspec.json.encode(data), status, media_type="application/json")
