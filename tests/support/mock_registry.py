"""A registry that answers as Confluent's server does, or as Karapace does. Neither can be fetched for the tests.

Ids count in each context apart, and `?subject=` picks the context. It checks no schema and no compatibility.
"""

import contextlib
import json
import math
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from kafkasup.shared.api.codec import Codec


@pytest.fixture
def mock_registry(monkeypatch):
    """Formats in the test's own process use it too, and start with empty caches."""
    with contextlib.closing(MockRegistry()) as mock:
        monkeypatch.setattr(Codec, "_registry", {"url": mock.url, "timeout": "60"})
        monkeypatch.setattr(Codec, "_longest_wait_s", math.inf)
        yield mock


def _context(subject):
    return subject[: subject.index(":", 1) + 1] if subject.startswith(":.") else ""


class MockRegistry:
    def __init__(self):
        self.versions = []
        self.is_karapace = False
        self.serialized = {}
        """By a .proto text, what to answer to `format=serialized`."""
        self.hides = lambda version: False
        """Whether to deny that it has this, as a replica that lags does, and Karapace to a login with no right."""
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Answer)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def client(self):
        from confluent_kafka.schema_registry import SchemaRegistryClient

        return SchemaRegistryClient({"url": self.url})

    def register(self, subject, schema, kind="AVRO", references=None, **more):
        """Returns a record's first bytes. `references` gives for each name the subject whose version 1 it means."""
        listed = [{"name": name, "subject": other, "version": 1} for name, other in (references or {}).items()]
        text = schema if isinstance(schema, str) else json.dumps(schema)
        added = self._add(subject, {"schema": text, "schemaType": kind, "references": listed, **more})
        return b"\0" + added["id"].to_bytes(4)

    def _add(self, subject, body):
        ids = [each["id"] for each in self.versions if _context(each["subject"]) == _context(subject)]
        number = 1 + sum(each["subject"] == subject for each in self.versions)
        guid = str(uuid.UUID(int=len(self.versions)))
        self.versions.append(body | {"subject": subject, "id": len(ids) + 1, "guid": guid, "version": number})
        return self.versions[-1]

    def answer(self, path, query, body):
        shown = [each for each in self.versions if not self.hides(each)]
        match path:
            case ["subjects"]:
                return 200, sorted({each["subject"] for each in shown})
            case ["subjects", subject, "versions"]:
                known = [each for each in shown if (each["subject"], each["schema"]) == (subject, body["schema"])]
                added = known[0] if known else self._add(subject, body)
                return 200, {"id": added["id"], "guid": added["guid"]}
            case ["schemas", "guids", guid]:
                found = [each for each in shown if each["guid"] == guid]
            case ["subjects", subject]:
                found = [each for each in shown if (each["subject"], each["schema"]) == (subject, body["schema"])]
            case ["subjects", subject, "versions", number]:
                found = [
                    it for it in shown[::-1] if it["subject"] == subject and number in ("latest", str(it["version"]))
                ]
            case ["schemas", "ids", number]:
                subject, found = query.get("subject", ""), [each for each in shown if each["id"] == int(number)]
                found = [
                    *(each for each in found if each["subject"] == subject),
                    *(each for each in found if each["subject"] == _context(each["subject"]) + subject),
                    *(each for each in found if _context(each["subject"]) == _context(subject)),
                ]
            case _:
                return 404, {"error_code": 404}
        if not found:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        if query.get("format") == "serialized" and self.is_karapace and found[0].get("references"):
            return 500, {"error_code": 500}
        answer = dict(found[0])
        if query.get("format") == "serialized":
            answer["schema"] = self.serialized.get(answer["schema"], answer["schema"])
        if query.get("reference_format") == "qualified":
            context = _context(answer["subject"])
            answer["references"] = [
                each | {"subject": ("" if _context(each["subject"]) else context) + each["subject"]}
                for each in answer.get("references") or ()
            ]
        return 200, answer


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = list(map(unquote, url.path.strip("/").split("/")))
        status, answer = self.server.mock.answer(path, dict(parse_qsl(url.query)), json.loads(body or "null"))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
