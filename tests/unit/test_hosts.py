"""The pure parts of the group's control: shares of a limit, the control topic's records, and the picture."""

import random

import pytest

from kafkasup.shared.ipc.rules import Rule, pauses_of
from kafkasup.supervisor.commands.group import GroupMember
from kafkasup.supervisor.hosts.log import Log
from kafkasup.supervisor.hosts.picture import picture_of
from kafkasup.supervisor.hosts.rates import Rates
from kafkasup.supervisor.hosts.records import HostReport, PartitionLine, Presence, RuleChange, decode, encode
from kafkasup.supervisor.hosts.shares import divide, own_share
from kafkasup.worker.core.group_limits import GroupLimits
from kafkasup.worker.core.policy import HandlerRules

A, B, C, D = (f"{name}-{'0' * 12}" for name in "abcd")


def test_what_one_does_not_need_goes_to_the_others():
    assert divide(100, {"a": 10, "b": None, "c": None}) == {"a": 10, "b": 45, "c": 45}
    assert divide(100, {"a": 10, "b": 30}) == {"a": 40, "b": 60}
    assert divide(100, {"a": 0, "b": None}) == {"a": 1, "b": 99}


@pytest.mark.parametrize("seed", range(20))
def test_hosts_that_take_turns_never_pass_the_limit_and_end_up_using_it_all(seed):
    draw = random.Random(seed)
    said = {host: Presence(host=host, shares={"t": 0}) for host in "abcdef"[: draw.randint(1, 6)]}

    def speak(host, need):
        share = own_share("t", 100, need, [each for each in said.values() if each.host != host])
        said[host] = Presence(host=host, needs={"t": need}, shares={"t": share})
        assert sum(each.shares["t"] for each in said.values()) <= 100.001

    for _ in range(100):
        speak(draw.choice([*said]), draw.choice([None, 0, draw.uniform(0, 80)]))
    for host in [*said] * 3:
        speak(host, None)
    assert [each.shares["t"] for each in said.values()] == pytest.approx([100 / len(said)] * len(said))


def test_a_worker_keeps_to_its_share_saves_none_up_and_says_what_it_needs():
    limits, started = GroupLimits(), 0
    limits.follow({"t": 50}, 0)
    [share] = limits.of("t", rules := HandlerRules(order="key", attempts=1, retry_backoff=0, retry_backoff_max=0))
    assert limits.follow({"t": 50}, 100) == {"t": 0}
    for step in range(1001):
        while share.has_room(100 + step / 100):
            share.pay(1)
            started += 1
    assert 500 <= started <= 504
    assert limits.follow({"t": 50}, 110) == {"t": None}
    assert limits.of("other", rules) == []


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"",
        b"\xff",
        b"1{",
        b'2{"type":"presence","host":"h"}',
        b'1{"type":"later"}',
        b'1{"type":"presence","host":"\xff"}',
    ],
)
def test_a_foreign_record_is_passed_over(value):
    assert decode(value, 0) is None


def test_version_1_as_it_is_stored():
    stored = b'1{"type":"rule","rule":{"kind":"pause","topic":"orders","partition":3,"by":"x"},"at":0.0}'
    assert decode(stored, 5000) == RuleChange(Rule(kind="pause", topic="orders", partition=3, by="x"), 5)
    assert encode(decode(stored, 0)) == stored


def test_a_pause_of_all_topics_covers_those_that_come_later():
    assert pauses_of("g", [Rule(kind="pause")]).covers(("new", 7))
    some = pauses_of("g", [Rule(kind="pause", topic="t", partition=1), Rule(kind="limit", rate=1)])
    assert (some.covers(("t", 1)), some.covers(("t", 0))) == (True, False)


def log_of(*records):
    log = Log()
    for record in records:
        log.add(record)
    return log


def report(host, at, **fields):
    return HostReport(host=host, name=host, version="v", release="r", at=at, **fields)


def test_each_host_is_reporting_silent_gone_or_not_bound():
    log = log_of(
        Presence(host=A, at=999),
        report(A, 999, partitions=[PartitionLine("t", 2, 0)]),
        Presence(host=B, at=900),
        Presence(host=C, at=999, has_left=True),
        Presence(host="long-gone", at=1),
    )
    members = [GroupMember(f"{host}-{'0' * 8}-0-0", "h", [("t", n)]) for n, host in enumerate((B, D))]
    members += GroupMember("rdkafka", "h", [("t", 2)]), GroupMember("java", "h", [("t", 3)])
    picture = picture_of("g", log, members, 1000)
    assert [(each.name, each.standing, each.partitions) for each in picture.hosts] == [
        ("a-0000", "reporting", [("t", 2)]),
        ("b-0000", "silent", [("t", 0)]),
        ("d-0000", "not bound", [("t", 1)]),
        ("java at h", "not bound", [("t", 3)]),
    ]
    assert [each.kind for each in picture.findings()] == ["DOWN", "UNBOUND", "UNBOUND"]


def test_a_restart_is_no_negative_rate():
    rates, found = Rates(), []
    for at, processed in ((0, 0), (2, 200), (4, 10), (6, 30)):
        log = log_of(Presence(host=A, at=at), report(A, at, counts={"processed": processed}))
        found.append(rates.add(picture_of("g", log, None, at), None, at).done)
    assert found == [None, 100, None, 10]
