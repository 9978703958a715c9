"""A scene whose app sends, and the judging of what it sent."""

import json
import shutil
from functools import partial
from pathlib import Path

from tests.support import promises
from tests.support.kafka import origin_of
from tests.support.waiting import wait_until

PARTS = 2


def output_of(message, failed_attempts=frozenset()):
    """One that sending_app.py has sent."""
    value, place = json.loads(message.value()), (message.topic(), message.partition())
    is_of_failure = tuple(value["attempt"]) in failed_attempts
    return promises.Output(place, tuple(value["of"]), message.key(), value["part"], is_of_failure)


class Pipeline:
    def __init__(self, scene, *, is_exact, partitions=4, **out_config):
        self.scene, self.is_exact = scene, is_exact
        self.source = scene.topic(partitions)
        self.out = scene.kafka.create_topic(3, **out_config)
        self.others = []
        """Further topics that it sends to."""
        shutil.copy(Path(__file__).with_name("sending_app.py"), scene.folder)

    def start(self, *flags, app="app", env=None, **options):
        mode = "--exactly-once" if self.is_exact else "--no-exactly-once"
        app = app if ":" in app else f"sending_app:{app}"
        return self.scene.start(app, mode, *flags, env={"OUT": self.out, **(env or {})}, **options)

    def outputs(self, isolation="read_committed"):
        failed = {(run.pid, run.start) for run in self.scene.history.runs() if run.outcome == "fail"}
        messages = [each for topic in (self.out, *self.others) for each in self.scene.kafka.read(topic, isolation)]
        return [output_of(each, failed) for each in messages]

    def records_in(self, number):
        """Those with an output in this partition, which can be read while another has no leader."""
        return {output_of(each).record for each in self.scene.kafka.read(self.out, only=number)}

    def letters(self):
        return [origin_of(each) for each in self.scene.kafka.read(f"{self.source}-dlt")]

    def wait_for_outputs(self, records):
        wanted = set(records)
        wait_until(lambda: wanted <= {each.record for each in self.outputs()}, "their outputs can be read")

    def assert_promises(self, poison=(), silent=(), repeats=0):
        """Waits for the end of the topic first. `repeats` is how many the faults allow with no transactions."""
        scene = self.scene
        scene.wait_no_lag()
        expected = [(record, part) for record in set(scene.produced) - set(silent) for part in range(PARTS)]
        # A commit can be read a moment before its transaction's markers are in every topic.
        wait_until(lambda: set(poison) <= set(self.letters()), lambda: f"letters for {poison}: {self.letters()}", 20)
        lost = partial(promises.lost_outputs, expected, dead=poison)
        wait_until(lambda: not lost(self.outputs()), lambda: f"these outputs: {lost(self.outputs())[:5]}", 20)
        outputs, letters = self.outputs(), self.letters()
        assert set(letters) == set(poison)
        assert promises.outputs_out_of_order(outputs) == []
        assert promises.moved_back(scene.commits) == []
        twice = promises.not_once(outputs, letters)
        assert len(twice) <= (0 if self.is_exact else repeats), twice[:10]
