"""An operator's machine: no app, no settings file and no run directory."""

import json

from tests.support.supervisor import kafkasup
from tests.support.waiting import wait_until


class Laptop:
    def __init__(self, scene):
        self.folder = scene.folder / "laptop"
        self.folder.mkdir(exist_ok=True)
        self.flags = "-b", scene.kafka.broker.address, "-g", scene.group

    def run(self, *arguments):
        return kafkasup(*arguments, *self.flags, cwd=self.folder)

    def succeed(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def status(self):
        return json.loads(self.succeed("status", "--all-hosts", "--json"))


def two_hosts(scene, *flags):
    """Returns once each has half of every topic."""
    a, b = scene.start(*flags), scene.start(*flags, host="b")
    total = sum(len(scene.kafka.ends(each)) for each in scene.topics)
    wait_until(
        lambda: len({*a.partitions(), *b.partitions()}) == total == 2 * len(a.partitions()) == 2 * len(b.partitions()),
        "two share",
    )
    return a, b
