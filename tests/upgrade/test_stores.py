"""Store tables that one release wrote keep payments exact under the other."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from kafkasup.stores import IdTable, OffsetTable
from tests.broker.test_stores import bank, on  # noqa: F401
from tests.support.databases import Database
from tests.support.store_forms import FORMS, OWNER, SUCCESSOR, mark
from tests.support.supervisor import is_alive
from tests.support.waiting import wait_until
from tests.upgrade.releases import PRESENT, RELEASES, Releases, environ, release_of


@on("postgres offsets", "sqlite ids", long=["postgres ids", "sqlite offsets"])
def test_balances_are_exact_through_an_upgrade_and_a_rollback(scene, released, bank):  # noqa: F811
    topic, releases = scene.topic(2), Releases(scene, bank.env)

    def start(release, host="a"):
        return releases.start(release, "--threads", 2, "--commit-interval", 600, host=host)

    def pay_through(release, supervisor):
        bank.pay(30)
        owed = sum(payments for _, payments in bank.owed.values())
        supervisor.wait_for(lambda: bank.applied() >= owed, "the payments are applied")
        assert {releases.of_worker(pid) for pid in supervisor.pids()} == {release}

    # Each is killed before it commits, and the next has no journal of it. Only the tables know what was applied.
    for release in (released, PRESENT, released):
        supervisor = start(release)
        pay_through(release, supervisor)
        workers = supervisor.pids()
        supervisor.kill()
        wait_until(lambda workers=workers: not any(map(is_alive, workers)), "its workers end")
        shutil.rmtree(supervisor.run_dir / "journals")
        assert sum(scene.committed().values()) < sum(scene.kafka.ends(topic).values())

    old, new = start(released), start(PRESENT, "b")
    wait_until(lambda: len(old.partitions()) == len(new.partitions()) == 1, "each release has a partition")
    pay_through(PRESENT, new)
    assert old.stop() == 0
    wait_until(lambda: len(new.partitions()) == 2, "the present release has both")
    pay_through(PRESENT, new)
    assert new.stop() == 0
    bank.assert_exact()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize("released", RELEASES)
def test_every_form_goes_on_from_the_tables_that_the_release_made(kind, released, request):
    database = Database.new(kind, request)
    script = f"""
import inspect
from kafkasup import Record
from kafkasup.stores import Assignment, IdTable, OffsetTable
from tests.support.databases import Database
connect = Database({database.url!r}).connect
for partition, store in enumerate([OffsetTable(connect), IdTable(connect, id=lambda record: record.offset)]):
    store.claim(owner := Assignment(**{vars(OWNER)} | {{"partition": partition}}))
    with store.transaction() as connection:
        store.mark(connection, owner, [Record(topic="t", offset=0)])
print(inspect.getfile(OffsetTable))
"""
    env, root = os.environ | environ(released), Path(__file__).parents[2]
    made_by = subprocess.check_output([sys.executable, "-c", script], env=env, cwd=root, text=True, timeout=60)
    assert release_of(made_by.strip()) == released
    for n, make in enumerate(FORMS.values()):
        with closing(make(database)) as form:
            offsets, ids = OffsetTable(form.given), IdTable(form.given, id=lambda record: record.offset)
            for partition, store in enumerate([offsets, ids]):
                with closing(store):
                    assert store.claim(owner := replace(SUCCESSOR, partition=partition)) == [n + 1, None][partition]
                    assert mark(store, owner, 0, n, n + 1) == [n + 1]
        database.sql("DROP TABLE entries")
