"""What tells a registry's outage from a bad record, and how long each takes."""

import asyncio
import base64
import contextlib
import ssl
import subprocess
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from deploy.kafka.node import free_ports
from kafkasup import Record
from kafkasup.schemas import Avro, RegistryError
from kafkasup.shared.api.codec import Codec
from kafkasup.shared.schemas import questions, remote
from tests.support.kafka import unique
from tests.support.registry import Relay
from tests.support.waiting import wait_until

LOGIN = f"Basic {base64.b64encode(b'me:hunter2').decode()}"


@pytest.fixture
def use(registry, monkeypatch):
    """Gives this process other settings for the registry, and so empty caches."""
    return lambda settings: monkeypatch.setattr(Codec, "_registry", registry.settings | settings)


def with_id(number):
    return Record(value=b"\0" + number.to_bytes(4) + b"\0")


def new_record(registry):
    """It has a schema of its own, and is read as "a"."""
    name = unique("E").replace("-", "")
    return with_id(registry.register(name, {"type": "enum", "name": name, "symbols": ["a"]}))


def read(record):
    try:
        return Avro().decode(record)
    except (RegistryError, ValueError) as error:
        shown = "".join(traceback.format_exception(error))
        assert "hunter2" not in shown and LOGIN[6:] not in shown
        return error


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (None, "gave no answer"),
        ((500, {"error_code": 50001, "message": "Error in the backend data store"}), "answers HTTP 500"),
        ((503, b"<html>"), "answers HTTP 503"),
        ((429, b""), "answers HTTP 429"),
        ((403, {"error_code": 40301}), "does not allow this login"),
        ((404, b"<html>"), "answers HTTP 404. Check schema.registry.url"),
        ((302, b""), "answers HTTP 302"),
        ((200, b"<html>"), "does not answer as a registry does"),
        ((200, {}), "does not answer as a registry does"),
    ],
)
def test_a_failing_registry_is_an_outage_and_known_schemas_still_work(registry, monkeypatch, answer, said):
    monkeypatch.setattr(questions, "_FRESH_S", 0.05)
    topic, record = unique("topic"), new_record(registry)
    assert read(known := Record(value=Avro(str).encode("b", topic))) == "b"
    if answer:
        registry.answers[""] = answer
    else:
        registry.cut()
    assert isinstance(error := read(record), RegistryError) and said in str(error)
    with pytest.raises(RegistryError):
        Avro(str).encode("b", unique("topic"))
    assert (read(known), Avro(str).encode("b", topic)) == ("b", known.value)
    registry.mend()
    wait_until(lambda: read(record) == "a", "it is read", 5)


def test_a_wrong_path_or_port_is_an_outage_and_a_second_url_is_tried(registry, use):
    record, nobody = new_record(registry), f"http://127.0.0.1:{free_ports(1)[0]}"
    for url, said in (f"{registry.url}/wrong", "Check schema.registry.url"), (nobody, "Connection refused"):
        use({"url": url})
        for each in record, Record(value=b"\1" + uuid.uuid4().bytes):
            assert isinstance(error := read(each), RegistryError) and said in str(error)
    use({"url": f"{nobody},{registry.url}"})
    assert read(record) == "a"


def test_many_threads_ask_once_and_wait_once_for_a_registry_that_hangs(registry, use):
    records = [new_record(registry) for _ in range(2)]
    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(read, [records[0]] * 200)) == {"a"}
        assert len(registry.requests) == 1
        use({"timeout": "1"})
        registry.freeze()
        errors = list(pool.map(read, [with_id(10**6 + n) for n in range(300)]))
    assert {type(each) for each in errors} == {RegistryError}
    assert len(registry.requests) < 12
    registry.mend()
    wait_until(lambda: read(records[1]) == "a", "it is read", 10)


def test_the_event_loop_goes_on_while_the_registry_hangs(registry):
    record = new_record(registry)

    async def main():
        registry.freeze()
        first, *others = [asyncio.create_task(Avro()._decode_in_loop(record)) for _ in range(100)]
        while not registry.requests:
            await asyncio.sleep(0.01)
        first.cancel()  # As at a handler's timeout. The others share its request.
        await asyncio.sleep(0)
        assert not any(each.done() for each in others)
        registry.mend()
        return await asyncio.gather(*others)

    assert asyncio.run(asyncio.wait_for(main(), 20)) == ["a"] * 99
    assert len(registry.requests) == 1


def test_a_send_does_not_hold_the_event_loop_until_the_registry_answers(registry, use):
    use({"timeout": "600"})
    registry.freeze()

    async def send():
        return Avro(str).encode("b", topic)

    topic = unique("topic")
    for _ in range(100):
        with pytest.raises(RegistryError, match="no answer in 1 s"):
            asyncio.run(send())
    assert len(registry.requests) <= 2
    registry.mend()

    def sent():
        with contextlib.suppress(RegistryError):
            return asyncio.run(send())

    assert wait_until(sent, "the late answer is used", 20)[5:] == b"\2b"


def test_unknown_ids_are_bad_records_and_push_out_no_schema(registry, monkeypatch):
    monkeypatch.setattr("kafkasup.shared.schemas.questions.MOST_CACHED", 3)
    monkeypatch.setattr(remote, "_PATIENCE_S", -1)
    assert read(known := new_record(registry)) == "a"
    for record in *(with_id(10**6 + n) for n in range(10)), Record(value=b"\1" + uuid.uuid4().bytes):
        assert isinstance(error := read(record), ValueError) and "has no schema" in str(error)
    registry.requests.clear()
    assert {type(read(with_id(2**31 - 1))) for _ in range(50)} == {ValueError}
    assert read(known) == "a"
    assert len(registry.requests) < 10
    assert [read(new_record(registry)) for _ in range(3)] == ["a"] * 3
    registry.cut()
    assert isinstance(read(known), RegistryError)


def test_one_forbidden_schema_holds_up_no_other(registry):
    registry.answers["/ids/999999"] = 403, {"error_code": 40301}
    assert isinstance(read(with_id(999_999)), RegistryError)
    assert read(new_record(registry)) == "a"


@pytest.mark.parametrize("kind", ["basic", "token", "oauth"])
def test_logins(registry, use, caplog, kind):
    caplog.set_level("DEBUG")
    issuer = f"{registry.url}/token"
    oauth = {"bearer.auth.credentials.source": "OAUTHBEARER", "bearer.auth.issuer.endpoint.url": issuer}
    settings, header = {
        "basic": ({"basic.auth.user.info": "me:hunter2"}, LOGIN),
        "token": ({"bearer.auth.token": "hunter2"}, "Bearer hunter2"),
        "oauth": (oauth | {"bearer.auth.client.id": "me", "bearer.auth.client.secret": "s"}, "Bearer hunter2"),
    }[kind]
    registry.answers["/token"] = 200, {"access_token": "hunter2", "token_type": "Bearer", "expires_in": 600}
    record, registry.login = new_record(registry), "another"
    use(settings)
    assert isinstance(error := read(record), RegistryError) and "refuses the login" in str(error)
    registry.login = header
    use(settings)
    assert read(record) == "a"
    assert caplog.text and "hunter2" not in caplog.text and LOGIN[6:] not in caplog.text


def test_tls_with_a_certificate_on_each_side(registry, use, tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = "openssl req -x509 -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -passout pass:pass"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key, "pass")
    tls.verify_mode, record = ssl.CERT_REQUIRED, new_record(registry)
    with contextlib.closing(Relay(registry.server, tls)) as relay:
        use({"url": relay.url})
        assert "certificate verify failed" in str(read(record))
        use(trusting := {"url": relay.url, "ssl.ca.location": certificate})
        assert isinstance(read(record), RegistryError)
        use(trusting | {"ssl.certificate.location": certificate, "ssl.key.location": key, "ssl.key.password": "pass"})
        assert read(record) == "a"
