"""TLS, SCRAM and OAuth, for the consumer, the dead-letter producer and the commands."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from confluent_kafka import KafkaError

from deploy.kafka.broker import LOGIN
from kafkasup.shared.config.settings import Settings
from kafkasup.worker.kafka.login import is_refusal, login_config
from tests.support.kafka import unique, unsigned_token
from tests.support.scene import keyed
from tests.support.supervisor import kafkasup


def write_properties(scene, password=LOGIN[1], trusted=True):
    broker = scene.kafka.broker
    scene.kafka.allow_login()
    lines = [
        f"bootstrap.servers={broker.tls_address}",
        f"group.id={scene.group}",
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-512",
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\",
        f'  username="{LOGIN[0]}" password="{password}";',
        *(["ssl.truststore.type=PEM", f"ssl.truststore.location={broker.certificate}"] if trusted else []),
    ]
    (scene.folder / "client.properties").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return ["--properties", "client.properties", "-t", scene.topic(2)]


def start(scene, flags):
    return scene.start_with([*flags, "--procs", 1, "--no-pin"], scene.folder / ".kafkasup")


def dlq(scene, command, flags):
    return kafkasup("dlq", command, *flags, cwd=scene.folder, env={"RECORDER": str(scene.folder)})


def consume_dead_letter_and_replay(scene, flags):
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise"}}, *keyed(20, 5)])
    supervisor = start(scene, flags)
    scene.assert_promises(poison=[bad])
    assert "{}:{}:{}".format(*bad) in dlq(scene, "list", flags).stdout
    scene.open_gate("cured")
    assert "Replayed 1;" in dlq(scene, "replay", flags).stdout
    return supervisor


def test_scram_over_tls_from_a_properties_file(scene):
    supervisor = consume_dead_letter_and_replay(scene, write_properties(scene))
    assert supervisor.stop() == 0
    assert LOGIN[1] not in supervisor.log()


def test_a_certificate_that_is_written_into_the_file_as_java_reads_it(scene):
    flags = write_properties(scene, trusted=False)
    continued = " \\\n  ".join(scene.kafka.broker.certificate.read_text().splitlines())
    with (scene.folder / "client.properties").open("a") as file:
        file.write(f"\nssl.truststore.type=PEM\nssl.truststore.certificates={continued}\n")
        file.write("ssl.cipher.suites=TLS_AES_256_GCM_SHA384\n")
    listed = dlq(scene, "list", flags)
    assert listed.returncode == 0, listed.stderr


@pytest.mark.long
def test_a_wrong_scram_password_is_refused_by_start_and_by_the_commands(scene):
    password = unique("wrong")
    flags = write_properties(scene, password)
    supervisor, listed = start(scene, flags), dlq(scene, "list", flags)
    assert (supervisor.wait(), listed.returncode) == (78, 78)
    for said in (supervisor.log(), listed.stderr):
        assert "refused the login" in said
        assert password not in said


def test_a_certificate_that_is_not_trusted_is_named(scene):
    flags = write_properties(scene, trusted=False)
    supervisor, listed = start(scene, flags), dlq(scene, "list", flags)
    supervisor.wait_for(lambda: "certificate verify failed" in supervisor.problems(), "a report")
    assert (listed.returncode, "certificate verify failed" in listed.stderr) == (1, True)


@pytest.fixture
def oauth_flags(scene):
    scene.kafka.allow_login()
    flags = ["-b", scene.kafka.broker.sasl_address, "-g", scene.group, "-t", scene.topic(2)]
    return [*flags, "-X", "security.protocol=SASL_PLAINTEXT", "-X", "sasl.mechanism=OAUTHBEARER"]


def test_the_apps_oauth_token_serves_every_client(scene, oauth_flags):
    # The test broker takes unsigned tokens.
    scene.write_app(f"""
        @app.oauth_token
        def token():
            return {unsigned_token()!r}, time.time() + 600
    """)
    supervisor = consume_dead_letter_and_replay(scene, [*oauth_flags])
    # A worker that cannot leave by itself is retired by a process that needs the token too.
    supervisor.kill()
    scene.write_app((scene.folder / "app.py").read_text() + "app.on_process_start(lambda: time.sleep(600))")

    def is_retired():
        """A stop gives that process 2 s, which a crowded machine can miss."""
        second = start(scene, [*oauth_flags, "--drain-timeout", 0])
        second.wait_for(second.workers, "it has started")
        assert second.stop() == 0
        return scene.kafka.members(scene.group) == []

    assert any(is_retired() for _ in range(3))


def test_oauth_with_no_token_function_is_refused(scene, oauth_flags):
    supervisor = start(scene, oauth_flags)
    assert supervisor.wait() == 78
    assert supervisor.says("has no @app.oauth_token function")


@pytest.fixture
def token_service():
    """It answers with its `status`, which is 503 at first."""

    class Request(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer = {"access_token": unsigned_token()} if (status := server.status) == 200 else {"error": "down"}
            body = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)
            server.answered.append(status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Request) as server:
        server.status, server.url = 503, f"http://127.0.0.1:{server.server_port}/token"
        server.answered = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.long
def test_oidc_from_javas_file_waits_for_a_token_service_that_is_down(scene, oauth_flags, token_service):
    package = "org.apache.kafka.common.security.oauthbearer"
    (scene.folder / "client.properties").write_text(f"""
        sasl.oauthbearer.token.endpoint.url={token_service.url}
        sasl.login.callback.handler.class={package}.OAuthBearerLoginCallbackHandler
        sasl.jaas.config={package}.OAuthBearerLoginModule required clientId='me' clientSecret='hunter2' \\
            scope='kafka' extension_logicalCluster='lkc-1' extension_identityPoolId='pool-1';
    """)
    scene.produce(keyed(10, 5))
    flags = "--properties", "client.properties", "-X", "sasl.oauthbearer.method=OIDC"
    supervisor = start(scene, [*oauth_flags, *flags])
    supervisor.wait_for(lambda: 503 in token_service.answered, "it has asked for a token")
    # The client retries a 503 for most of a minute before it reports the error that a 404 gets at once.
    token_service.status = 404
    supervisor.wait_for(lambda: "Failed to acquire SASL OAUTHBEARER token" in supervisor.problems(), "a report")
    assert f"the token endpoint {token_service.url} answers" in supervisor.problems()
    token_service.status = 200
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0
    assert "hunter2" not in supervisor.log()


@pytest.mark.long
def test_a_token_function_that_fails_is_waited_for_and_may_give_extensions(scene, oauth_flags):
    scene.write_app(f"""
        @app.oauth_token
        def token():
            if not (FOLDER / "up").exists():
                raise ConnectionError("The token service is down.")
            return {unsigned_token()!r}, time.time() + 600, "shop", {{"logicalCluster": "lkc-1"}}
    """)
    scene.produce(keyed(10, 5))
    supervisor = start(scene, [*oauth_flags, "-X", "debug=security", "--log-level", "debug"])
    supervisor.wait_for(lambda: supervisor.log().count("The token service is down.") > 1, "it has asked again")
    listed = dlq(scene, "list", oauth_flags)
    assert (listed.returncode, "Traceback" in listed.stderr) == (1, False)
    assert "oauth_token function failed with ConnectionError" in listed.stderr
    scene.open_gate("up")
    scene.assert_promises()
    assert supervisor.workers()[0]["restarts"] == 0
    supervisor.wait_for_log("(principal=shop)")


def test_the_principal_and_the_extensions_reach_the_client(tmp_path, monkeypatch):
    (tmp_path / "token_app.py").write_text(
        "import kafkasup\napp = kafkasup.App()\napp.oauth_token(lambda: ('t', 4e9, 'shop', {'logicalCluster': 'a'}))"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    config = login_config(Settings(app="token_app:app", client={"sasl.mechanism": "OAUTHBEARER"}))
    assert config["oauth_cb"]("") == config["oauth_cb"]("") == ("t", 4e9, "shop", {"logicalCluster": "a"})


def test_a_token_that_cannot_be_renewed_serves_until_it_expires(tmp_path, monkeypatch):
    (tmp_path / "once_app.py").write_text(
        "import kafkasup\napp, once = kafkasup.App(), [('t', 4e9)]\napp.oauth_token(lambda: once.pop())"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    next_token = login_config(Settings(app="once_app:app", client={"sasl.mechanism": "OAUTHBEARER"}))["oauth_cb"]
    assert [next_token("")[0] for _ in range(2)] == ["t", "t"]


def test_a_token_that_the_broker_turns_down_is_a_wrong_login(scene, oauth_flags):
    scene.write_app(f"app.oauth_token(lambda: ({unsigned_token(-600)!r}, time.time() + 600))")
    supervisor = start(scene, oauth_flags)
    assert supervisor.wait() == 78
    assert supervisor.says("Check the token's issuer")


@pytest.mark.parametrize(
    "said",
    [
        "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure",
        "SASL authentication error: SaslAuthenticateRequest failed: Local: Timed out",
        "SASL PLAIN mechanism handshake failed: Local: Timed out: broker's supported mechanisms: (n/a)",
    ],
)
def test_a_broker_that_goes_away_during_the_login_has_not_refused_it(said):
    assert not is_refusal(KafkaError(KafkaError._AUTHENTICATION, said))
