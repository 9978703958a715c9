"""What each release's own code has stored, the present code reads whole. These need no broker."""

import os

import pytest

from kafkasup.shared.config.agreement import disagreements, last_start
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.ipc.deaths import Death, read_death
from kafkasup.shared.ipc.instructions import read_instruction
from kafkasup.shared.ipc.pauses import read_pauses
from kafkasup.shared.ipc.rundir import RunDir
from kafkasup.supervisor.commands.backfill.plan import Plan, Span, Wish, directory_for, read_plan
from kafkasup.supervisor.commands.dlq_letter import read_letter
from kafkasup.supervisor.commands.dlq_topics import DeadLetter
from tests.upgrade.releases import RELEASES, SECOND
from tests.upgrade.stored import DEATH, FAILURE, MEMBER, PARTITION, PAUSES, SETTINGS, SPAN, TOKEN, WISH


@pytest.fixture(params=RELEASES)
def stored(request, stored_by):
    return stored_by(request.param)


def test_dead_letter_headers_1(stored):
    letter = read_letter(stored.headers)
    place = letter.group, letter.topic, letter.partition, letter.offset, letter.timestamp
    assert (place, letter.attempts) == (("shop", *PARTITION, 1001, 1_780_000_000_000), 3)
    assert (letter.failure.kind, letter.failure.message, letter.failure.trace, letter.failure.cause_kind) == FAILURE


def test_a_replay_mark_has_the_same_key(stored):
    assert DeadLetter(None, read_letter(stored.headers)).mark_key == stored.mark_key


def test_run_directory_1(stored):
    os.close((run_dir := RunDir(stored.run_dir.path)).acquire())
    assert run_dir.member_prefix() == stored.member_prefix
    assert run_dir.slots_with_members() == {MEMBER["slot"]}
    assert run_dir.partition_of(TOKEN) == PARTITION
    assert read_death(run_dir, TOKEN) == Death(**DEATH)
    assert read_pauses(run_dir, "shop").topics == PAUSES


def test_orders_1(stored):
    orders = [read_instruction(stored.run_dir, "shop", ("orders", number)) for number in range(2)]
    assert [(each.kind, each.offset, each.reason) for each in orders] == [("seek", 42, "Why"), ("skip", 42, "Why")]


def test_orders_2(stored_by):
    order = read_instruction(stored_by(SECOND).run_dir, "shop", ("orders", 2))
    assert (order.kind, order.reason, order.errors) == ("skip-failing", "Why", ["OSError"])


def test_last_start_1(stored_by):
    noted = last_start(stored_by(SECOND).run_dir.path)
    assert disagreements(SETTINGS, noted) == []
    assert disagreements({"group": "other", "brokers": ["three:9092"]}, noted) == ["group", "brokers"]


def test_backfill_plan_1_is_found_by_the_same_command(stored_by):
    settings = Settings(**SETTINGS | {"run_dir": stored_by(SECOND).run_dir.path})
    plan = read_plan(directory_for(settings, Wish(*WISH)))
    assert plan == Plan(1, "shop-backfill-1", "from then until now", [Span(*SPAN)])
