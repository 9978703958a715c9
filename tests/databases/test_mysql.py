"""Where MySQL and MariaDB would silently break a store that was written as for PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import pymysql
import pytest

from deploy.mariadb import MariaDB
from kafkasup import Record
from kafkasup.stores import IdTable, OffsetTable
from tests.support.databases import Database
from tests.support.store_forms import OWNER, attempts_of, each, mark, on

ALL_FORMS = each(["mariadb"])


def by_offset(form):
    return closing(IdTable(form.given, id=lambda record: record.offset))


@on(*ALL_FORMS)
@pytest.mark.parametrize("sql", ["CREATE TABLE more (n INTEGER)", "TRUNCATE entries", "BEGIN"])
def test_a_statement_that_commits_by_itself_is_refused(form, sql):
    def handle(db, record):
        form.write(db, record.attempt)
        if record.attempt == 1:
            form.execute(db, sql)

    assert attempts_of(form.run(handle)) == [2]
    assert form.entries() == [2]


@on(*ALL_FORMS)
@pytest.mark.parametrize("is_swallowed", [False, True])
def test_the_loser_of_a_deadlock_stores_nothing_and_can_run_again(form, is_swallowed):
    """After a deadlock the server has rolled back, and would take the next write as the start of a new transaction."""
    form.database.sql("INSERT INTO entries VALUES (0), (1)")
    both_hold_one = threading.Barrier(2)

    def attempt(n, is_first):
        with store.transaction() as db:
            assert store.mark(db, OWNER, [Record(topic="t", offset=n)])
            if is_first:
                form.execute(db, f"SELECT n FROM entries WHERE n = {n} FOR UPDATE")
                both_hold_one.wait(30)
                with suppress(*[Exception] * is_swallowed):
                    form.execute(db, f"SELECT n FROM entries WHERE n = {1 - n} FOR UPDATE")
            form.write(db, 10 + n)

    def work(n):
        with closing(store):
            try:
                attempt(n, is_first=True)
            except Exception as error:
                attempt(n, is_first=False)
                return type(error).__name__

    with by_offset(form) as store, ThreadPoolExecutor(2) as pool:
        store.claim(OWNER)
        assert set(pool.map(work, [0, 1])) == {None, "OperationalError"}
    assert form.entries() == [0, 1, 10, 11]


@on("mariadb connect")
@pytest.mark.parametrize("kind", [OffsetTable, lambda connect: IdTable(connect, id=lambda record: record.offset)])
def test_under_repeatable_read_a_handler_sees_what_was_committed_until_its_own_first_read(form, kind):
    form.set_up(init_command="SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with closing(kind(form.given)) as store:
        store.claim(OWNER)
        with store.transaction() as db:
            store.mark(db, OWNER, [Record(topic="t")])
            form.database.sql("INSERT INTO entries VALUES (1)")
            assert form.execute(db, "SELECT n FROM entries") == [(1,)]


@on("mariadb connect")
def test_an_open_transaction_holds_up_no_other_id_partition_or_pruning(form):
    """REPEATABLE READ also locks the gaps between rows, wherever a statement looks for one that is not there."""
    form.set_up(init_command="SET SESSION innodb_lock_wait_timeout = 1")

    def go_on():
        with by_offset(form) as other:
            other.claim(replace(OWNER, partition=1))
            return mark(other, OWNER, 4, 6)

    with by_offset(form) as store, ThreadPoolExecutor(1) as pool:
        store.claim(OWNER)
        mark(store, OWNER, 1, 9)
        form.database.sql("UPDATE kafkasup_ids SET expires_at = 1")
        with store.transaction() as db:
            store.mark(db, OWNER, [Record(topic="t", offset=5)])
            assert pool.submit(go_on).result() == [4, 6]
    assert form.database.sql("SELECT id FROM kafkasup_ids ORDER BY id") == [(b"4",), (b"5",), (b"6",)]


@on("mariadb connect")
def test_the_connections_own_defaults_do_not_matter(form):
    settings = "SET SESSION default_storage_engine = MyISAM, sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'"
    flags = pymysql.constants.CLIENT.FOUND_ROWS
    form.set_up(init_command=settings, charset="latin1", client_flag=flags, cursorclass=pymysql.cursors.DictCursor)
    ids = "💶", "💷", "\\'"
    with closing(IdTable(form.given, id=lambda record: ids[record.offset])) as store:
        store.claim(OWNER)
        with suppress(ValueError), store.transaction() as db:
            store.mark(db, OWNER, [Record(topic="t")])
            raise ValueError
        assert mark(store, OWNER, 0, 1, 2, 0) == [0, 1, 2]


@on("mariadb connect")
@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ("kafkasup_partitions ENGINE = MyISAM", "ALTER TABLE kafkasup_partitions ENGINE = InnoDB"),
        ("kafkasup_ids ENGINE = MEMORY", "ALTER TABLE kafkasup_ids ENGINE = InnoDB"),
        ("kafkasup_ids ENGINE = Aria", "ALTER TABLE kafkasup_ids ENGINE = InnoDB"),
        ("kafkasup_ids MODIFY id VARCHAR(255)", "kafkasup_ids.id could take two different values for one"),
        ("kafkasup_ids MODIFY id VARBINARY(36)", "kafkasup_ids.id could take two different values for one"),
    ],
)
def test_a_store_table_that_could_not_be_exact_is_refused(form, change, advice):
    with by_offset(form) as store:
        store.claim(OWNER)
        form.database.sql(f"ALTER TABLE {change}")
        with pytest.raises(RuntimeError, match=advice):
            store.claim(OWNER)


@on(*ALL_FORMS)
@pytest.mark.parametrize("engine", ["MyISAM", "MEMORY"])
def test_a_table_of_the_app_that_would_not_roll_back_is_refused_until_it_is_changed(form, engine):
    form.database.sql(f"CREATE TABLE old_ledger (n INTEGER) ENGINE = {engine}")
    with by_offset(form) as store:
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"could happen twice: old_ledger. .* ENGINE = InnoDB"):
                store.claim(OWNER)
        form.database.sql("ALTER TABLE old_ledger ENGINE = InnoDB")
        store.claim(OWNER)
        assert mark(store, OWNER, 0) == [0]


@pytest.mark.long
def test_such_a_table_counts_only_if_the_login_can_write_to_it():
    with MariaDB() as server:
        database = Database(url := server.new_database())
        with closing(OffsetTable(database.connect)) as store:
            store.claim(OWNER)
        for table in "postcodes", "old_ledger":
            database.sql(f"CREATE TABLE {table} (n INTEGER) ENGINE = MyISAM")
        rights = {
            "reader": ["SELECT ON {}.*", "ALL ON {}.kafkasup_partitions"],
            "writer": ["SELECT ON {}.*", "ALL ON {}.kafkasup_partitions", "INSERT ON {}.old_ledger"],
        }
        name = url.rpartition("/")[2]
        grants = [f"GRANT {each.format(name)} TO {user}" for user in rights for each in rights[user]]
        server.check_rights("CREATE USER reader, writer", *grants)
        with closing(OffsetTable(Database(url.replace("tester", "reader")).connect)) as store:
            store.claim(OWNER)
            assert mark(store, OWNER, 0) == [0]
        with (
            closing(OffsetTable(Database(url.replace("tester", "writer")).connect)) as store,
            pytest.raises(RuntimeError, match=r"twice: old_ledger\."),
        ):
            store.claim(OWNER)
