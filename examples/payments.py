"""Applies each payment to a balance in PostgreSQL, exactly once, whatever crashes.

    pip install 'psycopg[binary]'
    DATABASE_URL=postgresql://localhost/bank kafkasup start examples.payments:app -g bank --threads 16

Payments are keyed by account, so each account's arrive in order while accounts run side by side.
"""

import os
from dataclasses import dataclass

import psycopg

from kafkasup import App, Context, Record
from kafkasup.stores import IdTable

app = App()


@dataclass
class Payment:
    id: str
    account: str
    cents: int


def connect() -> psycopg.Connection:
    # Without this limit, a host that is cut off in the middle of a transaction keeps its locks for hours.
    options = "-c idle_in_transaction_session_timeout=60s"
    return psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5, options=options)


@app.handler(
    "payments",
    decode=Payment,
    # By the payment's own id, so that one which the producer sent twice is applied once too.
    store=IdTable(connect, id=lambda record: record.data.id),
    no_retry=psycopg.errors.CheckViolation,
)
def apply(record: Record[Payment], context: Context) -> None:
    """For `CREATE TABLE balances (account TEXT PRIMARY KEY, cents BIGINT NOT NULL CHECK (cents >= 0))`.

    An overdraft is rolled back, and goes to the dead-letter topic.
    """
    payment, db = record.data, context.connection
    db.execute("INSERT INTO balances VALUES (%s, 0) ON CONFLICT DO NOTHING", [payment.account])
    db.execute("UPDATE balances SET cents = cents + %s WHERE account = %s", [payment.cents, payment.account])
