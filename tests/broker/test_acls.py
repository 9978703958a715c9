"""docs/reference/acls.md, on Kafka's own authorizer. The user has the rights that the page lists, and no others."""

import re
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter

from tests.support.kafka import unique
from tests.support.scene import keyed
from tests.support.waiting import wait_until

PAGE = (Path(__file__).parents[2] / "docs/reference/acls.md").read_text()
WORKERS, CREATING, REPLAYING = (
    re.findall(r"(?m)^\| (Group|Topic) \| `(.+?)` \| (\w+) \|", section) for section in PAGE.split("\n## ")[1:4]
)
OWN_END = """
from kafkasup import App

app = App()
app.handler(on_failure="dead-letter")(lambda record: None)
"""


class User:
    """A new one for each test, which an unsigned token names."""

    def __init__(self, scene):
        self.scene, self.name, self.topic = scene, unique("user"), scene.topic(2)
        client = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "enable.sasl.oauthbearer.unsecure.jwt": "true",
            "sasl.oauthbearer.config": f"principal={self.name}",
        }
        self.flags = ["-b", scene.kafka.broker.sasl_address, "-g", scene.group, "-t", self.topic]
        self.flags += [f"-X{name}={value}" for name, value in client.items()]

    def grant(self, rows):
        admin = self.scene.kafka.admin
        for resource, example, operation in rows:
            name = self.scene.group if resource == "Group" else example.replace("orders", self.topic)
            operation = operation.replace("Configs", "_Configs").upper()
            terms = resource.upper(), name, "LITERAL", f"User:{self.name}", "*", operation, "ALLOW"
            (created,) = admin.create_acls([AclBinding(*terms)]).values()
            created.result(30)
            wait_until(lambda terms=terms: admin.describe_acls(AclBindingFilter(*terms)).result(), "it is in force")

    def check(self, *flags):
        done = self.scene.command("check", *self.flags, *flags)
        return done.returncode, done.stdout


@pytest.fixture
def user(scene):
    return User(scene)


def test_the_listed_rights_are_enough(scene, user):
    user.grant(WORKERS + CREATING)
    code, said = user.check()
    assert (code, "will be created when it is needed" in said) == (0, True), said
    assert f"{user.topic}-dlt" not in scene.kafka.admin.list_topics(timeout=10).topics
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise"}}, *keyed(20, 5)])
    supervisor = scene.start(*user.flags)
    scene.assert_promises(poison=[bad])
    assert "lags by 0" in scene.succeed("lag")
    assert supervisor.stop() == 0
    scene.succeed("seek", "--to", "latest", "--yes", *user.flags)
    assert "needs Read" in scene.command("dlq", "list", *user.flags).stderr
    user.grant(REPLAYING)
    scene.open_gate("cured")
    assert "Replayed 1;" in scene.succeed("dlq", "replay", *user.flags)
    assert "replayed" in scene.succeed("dlq", "list", *user.flags)


@pytest.mark.long
def test_the_workers_rights_are_enough_once_the_dead_letter_topic_exists(scene, user):
    user.grant(WORKERS)
    code, said = user.check()
    assert (code, "kafkasup cannot create it" in said) == (1, True), said
    scene.kafka.create_topic(1, f"{user.topic}-dlt")
    assert user.check()[0] == 0
    bad, *_ = scene.produce([{"key": "bad", "value": {"poison": "raise"}}, *keyed(20, 5)])
    scene.start(*user.flags)
    scene.assert_promises(poison=[bad])


def test_check_names_each_missing_right(scene, user):
    user.grant((resource, name, "Describe") for resource, name, _ in WORKERS)
    scene.kafka.create_topic(1, f"{user.topic}-dlt")
    code, said = user.check()
    assert code == 78
    for text in ("may not join group", "may not read topic", "may not write to the dead-letter topic"):
        assert text in said


@pytest.mark.long
def test_check_tells_of_a_login_that_may_only_read(user):
    user.grant(row for row in WORKERS if row[2] == "Read")
    code, said = user.check()
    assert (code, "the first bad record would be held for ever. Give it Write" in said) == (1, True), said
    code, said = user.check("--on-failure", "retry")
    assert (code, "kafkasup skip would not work" in said) == (0, True), said
    (user.scene.folder / "own.py").write_text(OWN_END)
    code, said = user.check("own:app", "--on-failure", "retry")
    assert (code, "the first bad record would be held for ever" in said) == (1, True), said
