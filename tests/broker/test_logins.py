"""TLS, SCRAM and OAuth, for the consumer, the dead-letter producer and the commands."""

import pytest

from deploy.kafka.broker import LOGIN
from tests.support.kafka import unique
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
        import base64
        @app.oauth_token
        def token():
            parts = {{"alg": "none"}}, {{"sub": {LOGIN[0]!r}, "exp": time.time() + 600}}
            encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
            return ".".join(encoded) + ".", time.time() + 600
    """)
    supervisor = consume_dead_letter_and_replay(scene, [*oauth_flags])
    # A worker that cannot leave by itself is retired by a process that needs the token too.
    supervisor.kill()
    scene.write_app((scene.folder / "app.py").read_text() + "app.on_process_start(lambda: time.sleep(600))")
    second = start(scene, [*oauth_flags, "--drain-timeout", 0])
    second.wait_for(second.workers, "it has started")
    assert second.stop() == 0
    assert scene.kafka.members(scene.group) == []


def test_oauth_with_no_token_function_is_refused(scene, oauth_flags):
    supervisor = start(scene, oauth_flags)
    assert supervisor.wait() == 78
    assert "has no @app.oauth_token function" in supervisor.log()
